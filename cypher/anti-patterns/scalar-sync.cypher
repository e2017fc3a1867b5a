// The host reads a number from the device in mid-step, and the queue runs dry.
// A read after the step's last kernel, as for logging, is left alone. So is the one that GradScaler needs.
//   A read of a result's size is left to shape-sync.
// needs: kernels
// param min_share = 0.01: The least share of the steps that the reads cost together; steps vary by about as much
// param lone_share = 0.05: The same where there is at most one read per step, which most training loops accept
// column cost_ns: The device's idle time after each read, up to the time for which the host was blocked
// advice: Keep the value on the device: accumulate there, choose with torch.where, and call .item() only every few
//   steps.
MATCH (r:Run) WHERE r.name IN $runs
MATCH (r)-[:HAS_RANK]->()-[:HAS_STREAM]->()-[:HAS_KERNEL]->(k)<-[:WAITS_FOR]-(call:Op)
WHERE call.step = coalesce($step, call.step)
MATCH (call)<-[:CALLS*0..2]-(read {name: 'aten::_local_scalar_dense'})
WHERE NOT EXISTS { (read)<-[:CALLS*1..3]-(sized) WHERE sized.name =~ 'aten::_?(nonzero|masked_select|unique.*|repeat_interleave|bincount)' }
WITH r, read, collect(DISTINCT k) AS drained
WHERE any(k IN drained WHERE EXISTS { (k)-[:NEXT]->(later) WHERE later.step = k.step })
MATCH (read)<-[:CALLS*0..]-(o:Operator)
CALL (drained) {
  UNWIND drained AS k
  MATCH (k)<-[:FOLLOWS]-(g:Gap) WHERE g.cause <> 'input'
  RETURN sum(g.dur_ns) AS idle, sum(g.critical_ns) AS exposed
}
WITH r, o, exposed, CASE WHEN read.dur_ns < idle THEN read.dur_ns ELSE idle END AS cost
ORDER BY o.start_ns
WITH r, o.rank AS rank, o.step AS step,
     collect({op: o, cost: cost, critical: CASE WHEN exposed < cost THEN exposed ELSE cost END}) AS reads
WITH r, collect({rank: rank, step: step, reads: reads}) AS steps
// GradScaler makes the first read after it has looked for infinities.
WITH r, steps, COLLECT {
  MATCH (u:Operator {run_id: r.id, name: 'aten::_amp_foreach_non_finite_check_and_unscale_'})
  USING INDEX SEEK u:Operator(run_id)
  RETURN u
} AS checks
UNWIND steps AS s
WITH r, s.rank AS rank, s.reads AS reads, head([u IN checks WHERE u.rank = s.rank AND u.step = s.step]) AS check
WITH r, rank, reads, head([x IN reads WHERE x.op.start_ns > check.start_ns]) AS scaler
UNWIND [x IN reads WHERE scaler IS NULL OR x <> scaler] AS x
WITH r, rank, collect(x) AS reads, sum(x.critical) AS lost, count(DISTINCT x.op.step) AS steps
CALL (r, rank) {
  MATCH (r)-[:HAS_RANK]->(:Rank {rank: rank})-[:HAS_STEP]->(s:Step) WHERE s.step = coalesce($step, s.step)
  RETURN sum(s.dur_ns) AS total
}
WITH * WHERE lost > total * CASE WHEN size(reads) > steps THEN $min_share ELSE $lone_share END
UNWIND reads AS x
RETURN r.name AS run, rank, x.op.name AS name, x.op.scope AS scope, count(*) AS count, sum(x.cost) AS cost_ns,
       sum(x.critical) AS critical_ns, min(x.op.source) AS source, null AS detail, collect(x.op.id) AS ids
