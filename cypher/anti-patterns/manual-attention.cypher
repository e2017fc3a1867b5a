// Attention is spelled out as product, softmax and product, or scaled_dot_product_attention falls back to doing so.
// Left alone: weights that something else reads, and the fallback with dropout on a CPU, which has no fused kernel.
// needs: execution trace
// column cost_ns: The ops between the two products, with their kernels
// advice: Call F.scaled_dot_product_attention. If it falls back, run it under sdpa_kernel(SDPBackend.FLASH_ATTENTION),
//   which says why.
MATCH (r:Run) WHERE r.name IN $runs
WITH r, ['aten::bmm', 'aten::matmul', 'aten::baddbmm', 'aten::einsum'] AS products,
     'aten::(mul|div|add|masked_fill|where|dropout|to|type_as|type|contiguous)_?' AS trimming
MATCH (o:Operator {run_id: r.id}) USING INDEX SEEK o:Operator(run_id)
WHERE o.name IN ['aten::softmax', 'aten::_softmax', 'aten::scaled_dot_product_attention']
  AND o.step = coalesce($step, o.step) AND o.backward IS NULL
CALL (o, products, trimming) {
  MATCH (o)-[:WRITES {arg: 0}]->(weights) WHERE o.name ENDS WITH 'softmax' AND size(weights.shape) >= 3
  MATCH (o) (()<-[:FEEDS]-(before) WHERE before.name =~ trimming){0,5} ()<-[:FEEDS]-(scores)-[:WRITES {arg: 0}]->(s)
  WHERE scores.name IN products AND s.shape[-1] = weights.shape[-1]
  MATCH (o) (()-[:FEEDS]->(after) WHERE after.name =~ trimming){0,3} ()-[:FEEDS]->(mix)
  WHERE mix.name IN products AND mix.backward IS NULL
    AND all(x IN [o] + after WHERE COUNT { (x)-[:FEEDS]->(y) WHERE y.backward IS NULL } = 1)
  RETURN before + [o] + after AS spent, 'spelled out' AS how LIMIT 1
UNION
  MATCH (o)-[:CALLS*1..2]->(math {name: 'aten::_scaled_dot_product_attention_math'})
  WHERE NOT (EXISTS { (math)-[:CALLS]->({name: 'aten::dropout'}) }
             AND EXISTS { (o)-[:WRITES {arg: 0}]->({device: 'cpu'}) })
  RETURN [(math)-[:CALLS]->(x) WHERE NOT x.name IN products | x] AS spent, 'the unfused fallback' AS how
}
WITH *, reduce(ns = 0 * o.dur_ns, x IN spent | ns + x.dur_ns + coalesce(x.device_ns, 0)) AS cost
// Ops inside an operator have no total of their own, so they take the operator's share of the path.
WITH *, CASE WHEN o IN spent THEN reduce(ns = 0, x IN spent | ns + x.total_critical_ns)
             ELSE toInteger(round(cost * (o.total_critical_ns / (o.dur_ns + coalesce(o.device_ns, 0) + 1e-9))))
        END AS critical
WITH *, CASE WHEN critical > cost THEN cost ELSE critical END AS exposed
RETURN r.name AS run, o.rank AS rank, o.name AS name, o.scope AS scope, count(*) AS count,
       CASE WHEN count(cost) > 0 THEN sum(cost) END AS cost_ns,
       CASE WHEN count(exposed) > 0 THEN sum(exposed) END AS critical_ns, min(o.source) AS source,
       how AS detail,
       reduce(ids = [], some IN collect([x IN spent | x.id])[..20] | ids + some) AS ids
