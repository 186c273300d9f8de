# A pod that HAMi places, with an unchanged image. cuota comes from the node, where node.yaml put it.
apiVersion: v1
kind: Pod
metadata:
  name: trainer
spec:
  restartPolicy: Never
  containers:
    - name: trainer
      image: your-image # any with glibc 2.28 or newer
      env:
        # Without this, HAMi preloads its own library too.
        - {name: CUDA_DISABLE_CONTROL, value: "true"}
        - {name: LD_PRELOAD, value: /opt/cuota/libcuota.so}
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 4096 # MiB; arrives as CUDA_DEVICE_MEMORY_LIMIT_0=4096m
      volumeMounts:
        - {name: cuota-library, mountPath: /opt/cuota/libcuota.so, readOnly: true}
        - {name: cuota-state, mountPath: /var/lib/cuota}
        - {name: cuota-config, mountPath: /etc/cuota, readOnly: true}
  volumes:
    # With these types, the pod waits until the node has cuota, and never starts without a limit.
    - name: cuota-library
      hostPath: {path: /opt/cuota/libcuota.so, type: File}
    - name: cuota-state
      hostPath: {path: /var/lib/cuota, type: Directory}
    - name: cuota-config
      hostPath: {path: /etc/cuota, type: Directory}
