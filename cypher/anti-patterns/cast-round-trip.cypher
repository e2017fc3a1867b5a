// A tensor is cast to another dtype and straight back.
// needs: execution trace
// param narrowing = false: Also report a trip through a narrower type. That rounds the values, which may be its purpose
// column cost_ns: Both casts, with their kernels
// advice: Keep one dtype: remove both casts, or move the edge of the autocast region.
MATCH (r:Run) WHERE r.name IN $runs
WITH r, ['aten::to', 'aten::_to_copy', 'aten::type_as'] AS casts
MATCH (o:Operator {run_id: r.id}) USING INDEX SEEK o:Operator(run_id)
WHERE o.name IN casts AND o.step = coalesce($step, o.step) AND o.backward IS NULL
MATCH (source)<-[:READS {arg: 0}]-(o)-[:WRITES {arg: 0}]->(middle)<-[:READS {arg: 0}]-(back),
      (back)-[:WRITES {arg: 0}]->(result)
WHERE back.name IN casts AND back.backward IS NULL AND COUNT { (middle)<-[:READS]-() } = 1 AND middle.escaped IS NULL
  AND source.dtype = result.dtype <> middle.dtype AND source.device = middle.device = result.device
  AND any(size IN middle.shape WHERE size > 1)
WITH DISTINCT r, o, back, middle, result,
     [t IN [middle, result] | t.bytes / reduce(n = 1, size IN t.shape | n * size)] AS item
WHERE $narrowing OR (item[0] > item[1] AND (middle.dtype CONTAINS 'float' OR NOT result.dtype CONTAINS 'float'))
WITH r, o, middle, result, [o, back] AS spent
WITH *, reduce(ns = 0, x IN spent | ns + x.dur_ns + coalesce(x.device_ns, 0)) AS cost,
     reduce(ns = 0, x IN spent | ns + x.total_critical_ns) AS critical
WITH *, CASE WHEN critical > cost THEN cost ELSE critical END AS exposed
RETURN r.name AS run, o.rank AS rank, o.name AS name, o.scope AS scope, count(*) AS count,
       CASE WHEN count(cost) > 0 THEN sum(cost) END AS cost_ns,
       CASE WHEN count(exposed) > 0 THEN sum(exposed) END AS critical_ns, min(o.source) AS source,
       min(result.dtype + ' to ' + middle.dtype + ' and back') AS detail,
       reduce(ids = [], some IN collect([x IN spent | x.id])[..20] | ids + some) AS ids
