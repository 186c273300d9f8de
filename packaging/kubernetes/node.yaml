# Puts cuota's library and one ledger on every GPU node, and serves the node's metrics.
# Pods use them as pod-from-node.yaml shows. To look at a node:
#
#   kubectl -n kube-system exec POD-ON-THAT-NODE -- cuota status
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cuota
  namespace: kube-system
spec:
  selector:
    matchLabels: {app: cuota}
  template:
    metadata:
      labels: {app: cuota}
    spec:
      # The label that HAMi's own device plugin asks for.
      nodeSelector: {gpu: "on"}
      automountServiceAccountToken: false
      # NVML reports the node's PIDs.
      hostPID: true
      initContainers:
        # This changes only the three folders. The node's own programs are not put under cuota.
        - name: install
          image: cuota # made with --target node from the Dockerfile beside this file
          command: [cuota, setup]
          volumeMounts:
            - {name: library, mountPath: /usr/lib/cuota}
            - {name: state, mountPath: /var/lib/cuota}
            - {name: config, mountPath: /etc/cuota}
      containers:
        - name: metrics
          image: cuota
          command: [cuota, metrics, --listen, "0.0.0.0:9836"]
          ports:
            - {name: metrics, containerPort: 9836}
          env:
            # NVIDIA's runtime then adds NVML, and the pod takes no GPU from the scheduler.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          securityContext:
            readOnlyRootFilesystem: true
            # To find the node's PID of a process in another pod.
            capabilities: {add: [SYS_PTRACE]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/cuota}
            - {name: config, mountPath: /etc/cuota, readOnly: true}
      volumes:
        - name: library
          hostPath: {path: /opt/cuota, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /var/lib/cuota, type: DirectoryOrCreate}
        - name: config
          hostPath: {path: /etc/cuota, type: DirectoryOrCreate}
