// A half-precision matrix product falls back to a slow kernel, because a size is not a multiple of 8.
// The evidence is the kernel that the library chose, whose name states its alignment. Sizes alone prove nothing.
// needs: kernels
// param min_share = 0.01: The least share of the steps that these kernels take; steps vary by about as much
// column cost_ns: The whole time of those kernels. Aligned ones would still need part of it
// advice: Pad the vocabulary, hidden or sequence size to a multiple of 8, or better of 64.
MATCH (r:Run) WHERE r.name IN $runs
MATCH (k:Kernel {run_id: r.id}) USING INDEX SEEK k:Kernel(run_id)
WHERE k.step = coalesce($step, k.step) AND k.name CONTAINS '_align'
  AND k.name =~ '.*cutlass.*(f16|_h[0-9]+gemm).*_align[124]([^0-9].*)?'
WITH r, k, coalesce(head([(k)<-[:LAUNCHES]-()<-[:CALLS*]-(o:Operator) | o]), k) AS o
WITH r, k.rank AS rank, o.name AS name, k.scope AS scope, count(*) AS count, sum(k.dur_ns) AS cost,
     sum(k.critical_ns) AS critical, min(o.source) AS source, min(o.shapes) AS detail, collect(k.id) AS ids
WITH r, rank, {name: name, scope: scope, count: count, cost: cost, critical: critical, source: source,
               detail: detail, ids: ids} AS place
WITH r, rank, collect(place) AS places, sum(place.critical) AS lost
CALL (r, rank) {
  MATCH (r)-[:HAS_RANK]->(:Rank {rank: rank})-[:HAS_STEP]->(s:Step) WHERE s.step = coalesce($step, s.step)
  RETURN sum(s.dur_ns) AS total
}
UNWIND CASE WHEN lost > $min_share * total THEN places END AS p
RETURN r.name AS run, rank, p.name AS name, p.scope AS scope, p.count AS count, p.cost AS cost_ns,
       p.critical AS critical_ns, p.source AS source, p.detail AS detail, p.ids AS ids
