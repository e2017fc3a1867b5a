// The device sits idle for long stretches while the host is busy with something else.
// Left out are the trace's edges, the profiler's own work, and what input-stall, host-pause, recompile,
//   allocator-churn, launch-stall and the rules on syncs explain.
// needs: kernels, every op
// param min_gap_ns = 1000000: The shortest gap that counts, as in nsys-ai
// param pause_ns = 10000000: Untraced stretches of this length are left to host-pause
// param stall_ns = 5000000: Launch calls of this length are left to launch-stall
// param min_share = 0.05: The least share of the steps that the gaps take together, as for input-stall
// column cost_ns: The gaps, each charged to the op that took most of it
// advice: Move this host work off the step's path: do it ahead of time, on another thread or on the device, or queue
//   kernels before it.
MATCH (r:Run) WHERE r.name IN $runs
MATCH (g:Gap {run_id: r.id}) USING INDEX SEEK g:Gap(run_id)
WHERE g.step = coalesce($step, g.step) AND g.dur_ns >= $min_gap_ns AND g.cause IN ['host', 'untraced']
MATCH (before)<-[:FOLLOWS]-(g)-[:CAUSED_BY]->(n)
WITH r, g, n, before, coalesce(CASE WHEN g.cause = 'untraced' THEN n.inner_scope END, n.scope) AS scope
WHERE EXISTS { (before)-[:NEXT]->() }
  AND NOT n.name ENDS WITH ' overhead]'
  AND NOT EXISTS { (n)<-[:CALLS*0..]-(outer) WHERE outer.name =~ 'dynamo|entire_.*_compile|.*dynamo_timed.' }
  AND NOT (g.blamed_ns >= $pause_ns AND EXISTS {
    (n)<-[c:CRITICAL {cause: 'untraced'}]-(:Step)
    WHERE c.dur_ns >= $pause_ns AND c.start_ns < g.start_ns + g.dur_ns AND g.start_ns < c.start_ns + c.dur_ns
  })
  AND NOT CASE WHEN g.cause = 'host' THEN EXISTS {
    (n)-[:CALLS*0..]->(m:Runtime) WHERE 2 * m.dur_ns > g.blamed_ns
      AND (m.name =~ '.*(Malloc|Alloc|Free|Mem(Create|Release|Map|Unmap|SetAccess)).*'
           OR m.dur_ns >= $stall_ns AND m.name CONTAINS 'Launch')
  } ELSE false END
  // Recording an execution trace slows every op, so that a few hundred small ones look like one long stretch.
  AND CASE WHEN g.cause = 'host' AND 'execution trace' IN r.has
           THEN EXISTS { (n)-[:CALLS*0..]->(x) WHERE 2 * x.self_ns > g.blamed_ns } ELSE true END
// Had a sync not blocked the host, it would have been that much further on.
WITH r, g, n, scope, reduce(ns = 0, wait IN [(before)<-[w:WAITS_FOR]-(:Op) WHERE w.kind IN ['sync', 'copy', 'poll']
                                             | w.wait_ns] | ns + wait) AS blocked
WITH r, g, n, scope, g.dur_ns - blocked AS cost WHERE cost >= $min_gap_ns
WITH r, g.rank AS rank, scope, count(*) AS count, sum(cost) AS cost, min(n.source) AS source, collect(n.id) AS ids,
     sum(CASE WHEN g.critical_ns < cost THEN g.critical_ns ELSE cost END) AS critical,
     sum(g.blamed_ns) * 100 / sum(g.dur_ns) AS percent,
     CASE WHEN n:Thread OR EXISTS { (n)<-[:MARKED_BY]-() } THEN '[between ops]' ELSE n.name END AS name
WITH r, rank, {name: name, scope: scope, count: count, cost: cost, critical: critical, source: source, ids: ids,
               detail: name + ' takes ' + toString(percent) + '% of these gaps'} AS place
WITH r, rank, collect(place) AS places, sum(place.critical) AS lost
CALL (r, rank) {
  MATCH (r)-[:HAS_RANK]->(:Rank {rank: rank})-[:HAS_STEP]->(s:Step) WHERE s.step = coalesce($step, s.step)
  RETURN sum(s.dur_ns) AS total
}
UNWIND CASE WHEN lost > $min_share * total THEN places END AS p
RETURN r.name AS run, rank, p.name AS name, p.scope AS scope, p.count AS count, p.cost AS cost_ns,
       p.critical AS critical_ns, p.source AS source, p.detail AS detail, p.ids AS ids
