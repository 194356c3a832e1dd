# Functions that workflowcheck is told are deterministic.
decls:
  # They sort map keys; what it sees is their caches.
  encoding/json.Marshal: false
  encoding/json.Unmarshal: false
  # They sort the keys that they range over.
  (*github.com/berth/berth/api.RolloutRequest).GetServer: false
  github.com/berth/berth/internal/plan.ListRecordKeys: false
  github.com/berth/berth/internal/plan.ListUnfinishedOperations: false
