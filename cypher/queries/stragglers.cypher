// The ranks that arrive last at collectives, the waiting that they cause, and what they were doing instead.
// needs: ranks, collectives
// column run: The run's name
// column rank: The rank
// column late_count: The collectives at which it arrived last
// column caused_wait_ns: The other ranks' waiting for it, summed over those ranks
// column collectives: The collectives that were matched across ranks
// column max_late_ns: The longest that it arrived after the first rank
// column cause: The main cause on its path while the others waited
// column name: What it was mostly doing meanwhile
// column scope: Where
// table: run, rank, late_count, caused_wait_ns, max_late_ns, cause, name
MATCH (r:Run) WHERE r.name IN $runs
MATCH (c:Collective {run_id: r.id}) USING INDEX SEEK c:Collective(run_id)
WHERE c.last_rank IS NOT NULL AND ($step IS NULL OR c.step = $step)
WITH r, collect(c) AS matched
MATCH (r)-[:HAS_RANK]->(k:Rank) WHERE $rank IS NULL OR k.rank = $rank
CALL (k, matched) {
  UNWIND [c IN matched WHERE c.last_rank = k.rank AND c.late_ns > 0] AS c
  WITH c.late_cause AS cause, c.late_name AS name, coalesce(c.late_scope, '') AS scope, count(*) AS count,
       sum(c.caused_wait_ns) AS caused, max(c.late_ns) AS late
  ORDER BY caused DESC, name
  RETURN sum(count) AS late_count, sum(caused) AS caused_wait_ns, max(late) AS max_late_ns,
         head(collect({cause: cause, name: name, scope: scope})) AS doing
}
RETURN r.name AS run, k.rank AS rank, late_count, caused_wait_ns, size(matched) AS collectives, max_late_ns,
       doing.cause AS cause, doing.name AS name, doing.scope AS scope
ORDER BY run, caused_wait_ns DESC, late_count DESC, rank
