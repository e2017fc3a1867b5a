// Device or pinned memory is still allocated and freed through the driver after the first step.
// needs: timeline
// param min_calls = 2: The fewest such calls; one is a cache that is still growing
// param min_share = 0.005: The least share of the steps that they cost together; less could not be measured
// column cost_ns: Time in those calls
// advice: Remove torch.cuda.empty_cache(), warm up with the largest shapes, or set
//   PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.
MATCH (r:Run) WHERE r.name IN $runs
MATCH (r)-[:HAS_RANK]->(k:Rank)-[:HAS_STEP]->(s:Step)
WITH r, k.rank AS rank, min(s.step) AS first
WITH r, collect([rank, first]) AS warm_up
MATCH (call:Runtime {run_id: r.id}) USING INDEX SEEK call:Runtime(run_id)
WHERE (call.name =~ '(cuda|hip)(Host)?(Malloc|Alloc|Free)(Host)?'
       OR call.name =~ '(cu|hip)Mem(Create|Release|Map|Unmap|SetAccess)')
  AND call.step = coalesce($step, call.step) AND NOT [call.rank, call.step] IN warm_up
WITH r, call.rank AS rank, collect(call) AS calls WHERE size(calls) >= $min_calls
UNWIND calls AS call
WITH r, rank, call, head([(call)<-[:CALLS*]-(o:Operator) | o]) AS o
WITH r, rank, call.name AS name, call.scope AS scope, count(*) AS count, sum(call.dur_ns) AS cost,
     sum(call.critical_ns) AS critical, min(o.source) AS source, 'in ' + min(o.name) AS detail, collect(call.id) AS ids
WITH r, rank, {name: name, scope: scope, count: count, cost: cost, critical: critical, source: source,
               detail: detail, ids: ids} AS place
WITH r, rank, collect(place) AS places, sum(place.critical) AS lost
CALL (r, rank) {
  MATCH (r)-[:HAS_RANK]->(:Rank {rank: rank})-[:HAS_STEP]->(s:Step) WHERE s.step = coalesce($step, s.step)
  RETURN sum(s.dur_ns) AS total
}
UNWIND CASE WHEN lost > $min_share * total THEN places END AS p
RETURN r.name AS run, rank, p.name AS name, p.scope AS scope, p.count AS count, p.cost AS cost_ns,
       p.critical AS critical_ns, p.source AS source, p.detail AS detail, p.ids AS ids,
       CASE WHEN p.name CONTAINS 'Mem' THEN 'Expandable segments are mapped and unmapped again. Remove '
         + 'torch.cuda.empty_cache(), warm up with the largest shapes, or leave more memory free.' END AS advice
