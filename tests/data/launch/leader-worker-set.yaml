apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  CONTEXT: "200000"
  start.sh: |
    #!/bin/bash
    exec vllm serve deepseek-ai/DeepSeek-V4.1-Flash --enable-expert-parallel \
      --data-parallel-size $((LWS_GROUP_SIZE * GPUS)) --max-model-len "$CONTEXT" \
      --data-parallel-address ${LWS_LEADER_ADDRESS} "$@"
---
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata: {name: flash}
spec:
  replicas: 3
  leaderWorkerTemplate:
    size: 2
    leaderTemplate:
      spec: &pod
        nodeSelector: {nvidia.com/gpu.product: NVIDIA-H200}
        containers:
          - name: server
            image: vllm/vllm-openai:v0.36.0
            command: [bash, /scripts/start.sh]
            args: ["--max-num-seqs=$(SEQS)"]
            envFrom: [{configMapRef: {name: settings}}]
            env:
              - {name: GPUS, value: "8"}
              - {name: SEQS, value: "64"}
              - name: HF_TOKEN
                valueFrom: {secretKeyRef: {name: hf, key: token}}
    workerTemplate:
      spec: *pod
---
apiVersion: v1
kind: Service
metadata: {name: flash}
spec: {ports: [{port: 8000}]}
