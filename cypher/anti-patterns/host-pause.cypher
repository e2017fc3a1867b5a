// The step waits while the host runs no op: garbage collection, plain Python, I/O or sleep.
// Left out are the trace's two ends, where the profiler itself works, data loading and compilation.
// needs: timeline, every op
// param min_ns = 10000000: The shortest pause. Python between two ops takes a hundredth of this, and a busy machine
//   takes the core away for a few milliseconds
// param min_share = 0.02: The least share of the steps that the pauses take together, twice the usual noise
// column cost_ns: The pauses. Only the part with the device idle counts as critical
// advice: Find what runs there (etgraph capture --stacks, or the profiler's with_stack=True). Move I/O and logging to
//   another thread; for garbage collection, call gc.freeze() or collect at the same steps on all ranks.
MATCH (r:Run) WHERE r.name IN $runs
WITH r, COLLECT { MATCH (g:Gap {run_id: r.id}) USING INDEX SEEK g:Gap(run_id)
  WHERE g.dur_ns >= $min_ns / 10 RETURN g } AS long_gaps
CALL (r) {
  MATCH (r)-[:HAS_RANK]->(k:Rank)-[:HAS_STEP]->(s:Step)
  RETURN k.rank AS rank, collect(s) AS steps, min(s.start_ns) AS opening, max(s.start_ns + s.dur_ns) AS closing
}
WITH *, [g IN long_gaps WHERE g.rank = rank | [g.start_ns, g.start_ns + g.dur_ns]] AS gaps
UNWIND [s IN steps WHERE s.step = coalesce($step, s.step)] AS s
MATCH (s)-[c:CRITICAL]->(n)
WHERE c.dur_ns >= $min_ns AND (c.cause = 'untraced' OR n.name = 'Python GC')
WITH r, rank, gaps, c, n, coalesce(n.inner_scope, n.scope) AS scope,
     n:Thread OR EXISTS { (n)<-[:MARKED_BY]-() } AS bare,
     c.start_ns = opening OR c.start_ns + c.dur_ns = closing AS at_edge
WHERE NOT (bare AND at_edge) AND NOT EXISTS {
  (n)<-[:CALLS*0..]-(outer) WHERE outer.name =~ 'dynamo|entire_.*_compile|.*dynamo_timed.|.*profiler/profiler.py.*'
}
// Kernels that were queued before the pause hide part of it.
WITH r, rank, n, scope, bare, c.dur_ns AS pause, c.start_ns AS t0, c.start_ns + c.dur_ns AS t1, gaps
WITH r, rank, n, scope, bare, pause, CASE WHEN 'kernels' IN r.has THEN reduce(ns = 0, g IN gaps | ns +
       CASE WHEN g[1] <= t0 OR t1 <= g[0] THEN 0
            ELSE CASE WHEN g[1] < t1 THEN g[1] ELSE t1 END - CASE WHEN g[0] > t0 THEN g[0] ELSE t0 END END)
     ELSE pause END AS idle
WHERE idle > 0
WITH r, rank, CASE WHEN bare THEN '[between ops]' ELSE n.name END AS name, scope, count(*) AS count,
     sum(pause) AS cost, sum(CASE WHEN idle < pause THEN idle ELSE pause END) AS critical, max(pause) AS longest,
     min(n.source) AS source, collect(DISTINCT n.id) AS ids
WITH r, rank, {name: name, scope: scope, count: count, cost: cost, critical: critical, source: source, ids: ids,
               detail: 'up to ' + toString(longest / 1000000) + ' ms at a time'} AS place
WITH r, rank, collect(place) AS places, sum(place.critical) AS lost
CALL (r, rank) {
  MATCH (r)-[:HAS_RANK]->(:Rank {rank: rank})-[:HAS_STEP]->(s:Step) WHERE s.step = coalesce($step, s.step)
  RETURN sum(s.dur_ns) AS total
}
UNWIND CASE WHEN lost > $min_share * total THEN places END AS p
RETURN r.name AS run, rank, p.name AS name, p.scope AS scope, p.count AS count, p.cost AS cost_ns,
       p.critical AS critical_ns, p.source AS source, p.detail AS detail, p.ids AS ids
