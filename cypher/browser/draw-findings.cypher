// The worst findings, each with some of its ops or kernels, their callers, tensors and launches.
// Of the runs with findings in the graph, it takes the one stored last. The command applies the rules first.
// param rule = null: Only this rule's findings
// param most = 3: How many findings to draw
// param examples = 3: How many ops or kernels of each
// param checks = null: The keys of the checks to read. Null reads each rule's latest
// column run: The run's name
// column rank: The rank
// column rule: The rule's name
// column name: The op or kernel
// column finding: The rule and its finding
// column context: Paths from the ops or kernels involved
// table: run, rank, rule, name
MATCH (r:Run) WHERE r.name IN $runs
  AND EXISTS { MATCH (found:Finding {run_id: r.id}) USING INDEX SEEK found:Finding(run_id) }
WITH r ORDER BY r.ingested_at DESC LIMIT 1
MATCH (c:Check {run_id: r.id}) USING INDEX SEEK c:Check(run_id)
WHERE ($checks IS NULL OR c.key IN $checks) AND ($rule IS NULL OR c.rule = $rule)
WITH r, c ORDER BY c.checked_at DESC
WITH r, c.rule AS rule, head(collect(c)) AS c
MATCH finding = (c)-[:FOUND]->(f:Finding) WHERE $rank IS NULL OR f.rank = $rank
WITH r, rule, f, finding, coalesce(f.ids, [])[..toInteger($examples)] AS ids
ORDER BY coalesce(f.critical_ns, 0) DESC, coalesce(f.cost_ns, 0) DESC, f.count DESC, rule LIMIT toInteger($most)
CALL (r, ids) {
  CALL (r, ids) {
    MATCH (n:Op {run_id: r.id}) USING INDEX SEEK n:Op(run_id) WHERE n.id IN ids RETURN n
    UNION ALL
    MATCH (n:Kernel {run_id: r.id}) USING INDEX SEEK n:Kernel(run_id) WHERE n.id IN ids RETURN n
  }
  UNWIND [p = (n)<-[:LAUNCHES|CALLS*0..2]-(:Op|Kernel) | p]
         + [p = (n)-[:READS|WRITES]->() | p][..3] + [p = (n)-[:FEEDS]-() | p][..3]
         + [p = (n)-[:CALLS*0..3]->()-[:LAUNCHES|WAITS_FOR|PART_OF]->() | p][..2] AS p
  RETURN collect(p) AS context
}
RETURN r.name AS run, f.rank AS rank, rule, f.name AS name, finding, context
