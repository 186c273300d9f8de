# A pod that HAMi places, whose image has cuota in it. Its ledger is its own.
apiVersion: v1
kind: Pod
metadata:
  name: trainer
spec:
  restartPolicy: Never
  containers:
    - name: trainer
      image: trainer # made with the Dockerfile beside this file
      command: [cuota, doctor]
      env:
        # Without this, HAMi mounts its own /etc/ld.so.preload over the image's.
        - name: CUDA_DISABLE_CONTROL
          value: "true"
        - name: CUOTA_STATE_DIR
          value: /run/cuota/state
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 4096 # MiB; arrives as CUDA_DEVICE_MEMORY_LIMIT_0=4096m
      volumeMounts:
        - name: cuota
          mountPath: /run/cuota
  volumes:
    # So that the ledger can be written even if the root file system is read-only.
    - name: cuota
      emptyDir: {}
