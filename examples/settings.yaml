# A cautious first week, for `kubesnug run --settings`. In the Helm chart the same keys go under `settings`.
cpuRisk: 0.1%
overcommit:
  rollout: 20%  # size a fifth of the enrolled workloads
moves:
  repack: false  # move pods off busy nodes, but empty none to save money
fleet:
  enabled: false  # ask for no nodes; `keepBusy` still keeps busy ones from the autoscaler
