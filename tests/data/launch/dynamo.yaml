apiVersion: nvidia.com/v1alpha1
kind: DynamoGraphDeployment
metadata: {name: flash}
spec:
  envs: [{name: MODEL, value: deepseek-ai/DeepSeek-V4.1-Flash}]
  services:
    Frontend:
      componentType: frontend
      replicas: 1
      extraPodSpec:
        mainContainer:
          image: nvcr.io/nvidia/ai-dynamo/vllm-runtime:1.2.0
          command: [python3, -m, dynamo.frontend]
          args: [--router-mode, kv]
    VllmPrefillWorker:
      componentType: worker
      replicas: 2
      extraPodSpec:
        mainContainer:
          image: nvcr.io/nvidia/ai-dynamo/vllm-runtime:1.2.0
          command: [/bin/sh, -c]
          args: ["python3 -m dynamo.vllm --model $MODEL -tp 4 --gpu-memory-utilization 0.9 --is-prefill-worker"]
    Generate:
      componentType: worker
      replicas: 1
      multinode: {nodeCount: 2}
      extraPodSpec:
        mainContainer:
          image: nvcr.io/nvidia/ai-dynamo/vllm-runtime:1.2.0
          command: [python3, -m, dynamo.vllm]
          args: [--model, $(MODEL), -dp, 8, --enable-expert-parallel, --gpu-memory-utilization, 0.9]
