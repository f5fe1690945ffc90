# What railcheck needs in the namespace of its pods. docs/clusters.md shows how to bind it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: railcheck
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, delete]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  # One Job, which runs nothing, takes the pods with it if railcheck is killed.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, watch, patch, delete]
