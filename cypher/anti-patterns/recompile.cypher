// torch.compile compiles again after the first step.
// column cost_ns: Time spent compiling
// advice: Run with TORCH_LOGS=recompiles to see which guard fails. Mark varying sizes as dynamic or pad them to a few
//   buckets, and pass changing numbers as tensors.
MATCH (r:Run) WHERE r.name IN $runs
MATCH (r)-[:HAS_RANK]->(k:Rank)-[:HAS_STEP]->(s:Step)
WITH r, k.rank AS rank, min(s.step) AS first
WITH r, collect([rank, first]) AS warm_up
// The name, and whether it is an annotation or an op, vary with PyTorch's version. Totals spare most runs the scan.
MATCH (t:Total {run_id: r.id}) USING INDEX SEEK t:Total(run_id)
WHERE t.name =~ 'entire_frame_compile|_compile[.].*compile_inner.*'
WITH r, warm_up, collect(DISTINCT t.name) AS names
MATCH (o:Op {run_id: r.id}) USING INDEX SEEK o:Op(run_id)
WHERE o.name IN names AND o.step = coalesce($step, o.step) AND NOT [o.rank, o.step] IN warm_up
  AND NOT EXISTS { (o)<-[:CALLS*]-(outer) WHERE outer.name IN names }
CALL (o) {
  MATCH (o)-[:CALLS*0..]->(inside)
  RETURN CASE WHEN count(inside.critical_ns) > 0 THEN sum(inside.critical_ns) END AS critical
}
RETURN r.name AS run, o.rank AS rank, o.name AS name, o.scope AS scope, count(*) AS count,
       CASE WHEN count(o.dur_ns) > 0 THEN sum(o.dur_ns) END AS cost_ns,
       CASE WHEN count(critical) > 0 THEN sum(critical) END AS critical_ns, min(o.source) AS source,
       'first in step ' + toString(min(o.step)) AS detail, collect(o.id) AS ids
