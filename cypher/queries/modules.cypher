// Time by scope, forward and backward. A scope includes the scopes inside it.
// Scopes come from annotations, and from modules where the trace has Python stacks. A backward op counts under the
//   scope of its forward op. Idle helper threads, and the wait for another thread, are no host time.
// needs: timeline
// param max_depth = 4: Scopes nested deeper than this are counted in their parents only
// column run: The run's name
// column rank: The rank
// column scope: The chain of annotations and modules; empty for what is outside all of them
// column depth: The chain's length
// column forward_ns: Host time outside the backward pass
// column backward_ns: Host time in the backward pass
// column forward_device_ns: Kernel time outside the backward pass
// column backward_device_ns: Kernel time in the backward pass
// column critical_ns: Host and kernel time on the rank's critical path
// table: run, rank, scope, forward_ns, backward_ns, forward_device_ns, backward_device_ns, critical_ns
MATCH (r:Run) WHERE r.name IN $runs
MATCH (t:Total {run_id: r.id}) USING INDEX SEEK t:Total(run_id)
WHERE ($rank IS NULL OR t.rank = $rank) AND ($step IS NULL OR t.step = $step)
WITH r, t.rank AS rank, t.scope AS own, t.backward IS NOT NULL AS backward,
     sum(t.self_ns - coalesce(t.idle_ns, 0)) AS host,
     sum(CASE WHEN t.kind IN ['compute', 'comm', 'copy', 'memset'] THEN t.dur_ns END) AS device,
     sum(t.critical_ns) AS critical
WITH *, coalesce(split(own, '/')[..toInteger($max_depth)], []) AS parts
UNWIND CASE WHEN size(parts) = 0 THEN [0] ELSE range(1, size(parts)) END AS depth
WITH r, rank, depth, reduce(path = coalesce(parts[0], ''), part IN parts[1..depth] | path + '/' + part) AS scope,
     sum(CASE WHEN NOT backward THEN host ELSE 0 END) AS forward_ns,
     sum(CASE WHEN backward THEN host ELSE 0 END) AS backward_ns,
     sum(CASE WHEN NOT backward THEN device ELSE 0 END) AS forward_device,
     sum(CASE WHEN backward THEN device ELSE 0 END) AS backward_device, sum(critical) AS critical_ns
RETURN r.name AS run, rank, scope, depth, forward_ns, backward_ns,
       CASE WHEN 'kernels' IN r.has THEN forward_device END AS forward_device_ns,
       CASE WHEN 'kernels' IN r.has THEN backward_device END AS backward_device_ns, critical_ns
ORDER BY run, critical_ns DESC, scope, rank
