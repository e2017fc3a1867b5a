// cuDNN converts tensors to channels-last and back around convolutions.
// needs: kernels
// param min_share = 0.01: The least share of the steps that the conversions take; steps vary by about as much
// column cost_ns: The conversion kernels
// advice: Convert the model and its input once, with .to(memory_format=torch.channels_last), or channels_last_3d for
//   Conv3d. Conv1d has no such format: run it as a Conv2d of height 1.
MATCH (r:Run) WHERE r.name IN $runs
MATCH (k:Kernel {run_id: r.id}) USING INDEX SEEK k:Kernel(run_id)
WHERE k.step = coalesce($step, k.step) AND (k.name CONTAINS 'nchwToNhwc' OR k.name CONTAINS 'nhwcToNchw')
WITH r, k, head([(k)<-[:LAUNCHES]-()<-[:CALLS*0..]-(o:Operator) | o]) AS o
// The op's name tells how many dimensions it convolves, or else its input's shape does.
WITH r, k, CASE WHEN o.name =~ 'aten::conv.*[123]d' THEN toInteger(left(right(o.name, 2), 1))
                WHEN o.name CONTAINS 'conv' THEN size(split(split(o.shapes, ']')[0], ',')) - 2 END AS dimensions
WITH r, k.rank AS rank, k.scope AS scope, count(*) AS count, sum(k.dur_ns) AS cost, sum(k.critical_ns) AS critical,
     collect(k.id) AS ids, collect(DISTINCT dimensions) AS dimensions
WITH r, rank, {name: 'nchwToNhwc, nhwcToNchw', scope: scope, count: count, cost: cost, critical: critical,
               source: null, detail: null, ids: ids, dimensions: dimensions} AS place
WITH r, rank, collect(place) AS places, sum(place.critical) AS lost
CALL (r, rank) {
  MATCH (r)-[:HAS_RANK]->(:Rank {rank: rank})-[:HAS_STEP]->(s:Step) WHERE s.step = coalesce($step, s.step)
  RETURN sum(s.dur_ns) AS total
}
UNWIND CASE WHEN lost > $min_share * total THEN places END AS p
RETURN r.name AS run, rank, p.name AS name, p.scope AS scope, p.count AS count, p.cost AS cost_ns,
       p.critical AS critical_ns, p.source AS source, p.detail AS detail, p.ids AS ids,
       CASE p.dimensions
         WHEN [1] THEN 'Conv1d has no channels-last format. Run it as a Conv2d of height 1, on input of shape '
           + '(N, C, 1, L), and convert both once with .to(memory_format=torch.channels_last).'
         WHEN [2] THEN 'Convert the model and its input once, with .to(memory_format=torch.channels_last).'
         WHEN [3] THEN 'Convert the model and its input once, with .to(memory_format=torch.channels_last_3d).'
       END AS advice
