# Build deploy/Dockerfile, push it to your registry, and name it here with its tag.
image: ""
imagePullSecrets: []

# A hub name, or a path in one of extraVolumeMounts.
model: nvidia/nemotron-labs-unified-asr-0.6b
# More flags for `nemotron-asr export`, such as "--precision fp8".
exportFlags: ""
# The path of a repository that is already exported, to serve in place of `model`.
repository: ""
# These three go to export. With `repository`, they must say how it was exported.
modes: offline,streaming
prefix: ""
# For each GPU. "auto" admits what export measures that it keeps on time; a number admits exactly that many.
maxStreams: auto

replicas: 2
gpus: 1
# Triton's front end, and the processes that decode files, need CPU. Memory includes sharedMemory.
resources:
  requests: { cpu: "8", memory: 24Gi }
# /dev/shm, through which requests pass. Kubernetes' default is 64 MB.
sharedMemory: 8Gi

# For the checkpoint, its export and the engines.
storage:
  size: 40Gi
  className: ""
  # A ReadWriteMany claim for all replicas, in place of one each. A new replica then finds its engines built.
  sharedClaim: ""

# The longest that a first start may take, with its download, export and engine build.
startupSeconds: 3600
# How long a stopping replica keeps serving its open streams. Cover your longest call.
drainSeconds: 900
# How long it first goes on taking new calls, until the balancer has dropped it. Cover your DNS cache's lifetime.
deregisterSeconds: 35

# Flags for tritonserver, such as log-format: ISO8601.
tritonFlags: {}
# Such as HF_TOKEN from a secret.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
podAnnotations: {}
nodeSelector: {}
affinity: {}
tolerations:
  - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
runtimeClassName: ""

# A Service balances connections, and gRPC sends every call down one. This nginx balances the calls.
# Turn it off if a mesh or gateway of yours does that.
balancer:
  enabled: true
  image: nginxinc/nginx-unprivileged:1.30-alpine
  replicas: 2
  resources:
    requests: { cpu: "1", memory: 256Mi }
  workers: 2
  resolver: kube-dns.kube-system.svc.cluster.local
  clusterDomain: cluster.local
  # A kubernetes.io/tls secret. With verifyClients, callers need a certificate signed by its ca.crt.
  tlsSecret: ""
  verifyClients: false

service:
  type: ClusterIP
  annotations: {}

# OpenAI's, Riva's and NIM's APIs and the captions page, at NAME-gateway:8080 and :50051. It needs no GPU.
gateway:
  enabled: false
  # A secret whose api-key is the key that clients must send. Set it, or allowUnauthenticated.
  apiKeySecret: ""
  allowUnauthenticated: false
  # A kubernetes.io/tls secret, for both ports. With monitoring, it needs ca.crt, and a certificate for NAME-gateway.
  tlsSecret: ""
  # If the balancer has TLS: a secret with its ca.crt, and for verifyClients a client's tls.crt and tls.key.
  # The balancer's certificate must be for NAME, or else give --server-name in flags.
  balancerSecret: ""
  # More flags for `nemotron-asr gateway`, such as --allow-origin=https://app.example.com.
  flags: []
  # Each is one process, so it uses one core. Memory includes the 2 GB of uploads that it may hold.
  replicas: 2
  resources:
    requests: { cpu: "1", memory: 3Gi }
  nodeSelector: {}
  tolerations: []
  service:
    type: ClusterIP
    annotations: {}

# Needs nemotron_asr_occupancy in the custom metrics API, as prometheus-adapter's default rules provide.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  # The share of the capacity for streams to aim for. The rest must absorb growth while a new replica starts.
  occupancy: 0.6

# A PodMonitor and alert rules, for the Prometheus Operator.
monitoring:
  enabled: false
  labels: {}
