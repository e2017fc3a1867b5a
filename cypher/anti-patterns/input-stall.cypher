// The step waits for its data loader.
// Loading that hides behind queued kernels is no stall. Loaders other than PyTorch's DataLoader are not recognised.
// needs: timeline
// param min_share = 0.05: The least share of the steps that loading takes on the critical path. PyTorch's
//   TensorBoard plugin uses the same
// column cost_ns: Time in the loader with the device idle; without kernels, all of it
// advice: Give the DataLoader workers (num_workers, persistent_workers, prefetch_factor), pin memory, or make decoding
//   cheaper.
MATCH (r:Run) WHERE r.name IN $runs
MATCH (o:Loader {run_id: r.id}) WHERE $step IS NULL OR o.step = $step
WITH r, o.rank AS rank, o.name AS name, o.scope AS scope, count(*) AS count, min(o.source) AS source,
     sum(coalesce(o.device_idle_ns, o.dur_ns)) AS cost_ns, sum(o.total_critical_ns) AS critical_ns, collect(o.id) AS ids
MATCH (r)-[:HAS_RANK]->(:Rank {rank: rank})-[:HAS_STEP]->(s:Step) WHERE $step IS NULL OR s.step = $step
WITH r, rank, name, scope, count, source, cost_ns, critical_ns, ids, sum(s.dur_ns) AS total
WHERE critical_ns > $min_share * total
RETURN r.name AS run, rank, name, scope, count, cost_ns, critical_ns, source, ids,
       CASE WHEN name CONTAINS 'SingleProcess' THEN 'the loader has no workers' END AS detail
