// The step waits while the host runs no op: garbage collection, plain Python, I/O or sleep.
// Left out are the trace's two ends, where the profiler itself works, data loading and compilation.
// needs: timeline
// param min_ns = 10000000: The shortest pause. Python between two ops takes a hundredth of this, and a busy machine
//   takes the core away for a few milliseconds
// param min_share = 0.02: The least share of the steps that the pauses take together, twice the usual noise
// column cost_ns: The pauses, as far as they lie on the critical path
// advice: Find what runs there (profile with with_stack=True). Move I/O and logging to another thread; for garbage
//   collection, call gc.freeze() or collect at the same steps on all ranks.
MATCH (r:Run) WHERE r.name IN $runs
MATCH (r)-[:HAS_RANK]->(k:Rank)-[:HAS_STEP]->(s:Step)
WITH r, k.rank AS rank, collect(s) AS steps, min(s.start_ns) AS opening, max(s.start_ns + s.dur_ns) AS closing
UNWIND [s IN steps WHERE s.step = coalesce($step, s.step)] AS s
MATCH (s)-[c:CRITICAL]->(n)
WHERE c.dur_ns >= $min_ns AND (c.cause = 'untraced' OR n.name = 'Python GC')
WITH r, rank, c, n, coalesce(n.inner_scope, n.scope) AS scope, n:Thread OR EXISTS { (n)<-[:MARKED_BY]-() } AS bare,
     c.start_ns = opening OR c.start_ns + c.dur_ns = closing AS at_edge
WHERE NOT (bare AND at_edge) AND NOT coalesce(scope, '') CONTAINS '(dynamo_timed)'
  AND NOT EXISTS { (n)<-[:CALLS*0..]-(f:Frame) WHERE f.name CONTAINS 'profiler/profiler.py' }
WITH r, rank, CASE WHEN bare THEN '[between ops]' ELSE n.name END AS name, scope, count(*) AS count,
     sum(c.dur_ns) AS cost, max(c.dur_ns) AS longest, min(n.source) AS source, collect(DISTINCT n.id) AS ids
WITH r, rank, {name: name, scope: scope, count: count, cost: cost, critical: cost, source: source, ids: ids,
               detail: 'up to ' + toString(longest / 1000000) + ' ms at a time'} AS place
WITH r, rank, collect(place) AS places, sum(place.critical) AS lost
CALL (r, rank) {
  MATCH (r)-[:HAS_RANK]->(:Rank {rank: rank})-[:HAS_STEP]->(s:Step) WHERE s.step = coalesce($step, s.step)
  RETURN sum(s.dur_ns) AS total
}
UNWIND CASE WHEN lost > $min_share * total THEN places END AS p
RETURN r.name AS run, rank, p.name AS name, p.scope AS scope, p.count AS count, p.cost AS cost_ns,
       p.critical AS critical_ns, p.source AS source, p.detail AS detail, p.ids AS ids
