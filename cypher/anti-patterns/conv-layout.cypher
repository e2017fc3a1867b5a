// cuDNN converts tensors to channels-last and back around convolutions.
// needs: kernels
// param min_share = 0.01: The least share of the steps that the conversions take; steps vary by about as much
// column cost_ns: The conversion kernels
// advice: Convert the model and its input once, with .to(memory_format=torch.channels_last).
MATCH (r:Run) WHERE r.name IN $runs
MATCH (k:Kernel {run_id: r.id}) USING INDEX SEEK k:Kernel(run_id)
WHERE k.step = coalesce($step, k.step) AND (k.name CONTAINS 'nchwToNhwc' OR k.name CONTAINS 'nhwcToNchw')
WITH r, k.rank AS rank, k.scope AS scope, count(*) AS count, sum(k.dur_ns) AS cost, sum(k.critical_ns) AS critical,
     collect(k.id) AS ids
WITH r, rank, {name: 'nchwToNhwc, nhwcToNchw', scope: scope, count: count, cost: cost, critical: critical,
               source: null, detail: null, ids: ids} AS place
WITH r, rank, collect(place) AS places, sum(place.critical) AS lost
CALL (r, rank) {
  MATCH (r)-[:HAS_RANK]->(:Rank {rank: rank})-[:HAS_STEP]->(s:Step) WHERE s.step = coalesce($step, s.step)
  RETURN sum(s.dur_ns) AS total
}
UNWIND CASE WHEN lost > $min_share * total THEN places END AS p
RETURN r.name AS run, rank, p.name AS name, p.scope AS scope, p.count AS count, p.cost AS cost_ns,
       p.critical AS critical_ns, p.source AS source, p.detail AS detail, p.ids AS ids
