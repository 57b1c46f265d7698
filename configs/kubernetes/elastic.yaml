# A psrun job on two to four pods, which may be evicted and replaced. It needs Kubernetes 1.31.
# Set `image` to one that has psrun on its PATH, and `claimName` to a ReadWriteMany volume, then:
#   kubectl create secret generic psrun-elastic --from-literal=secret="$(openssl rand -hex 32)"
#   kubectl apply -f elastic.yaml
apiVersion: v1
kind: Service
metadata:
  name: psrun-elastic
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: psrun-elastic
---
apiVersion: batch/v1
kind: Job
metadata:
  name: psrun-elastic
spec:
  completionMode: Indexed
  # These two and the upper end of --nnodes must be equal.
  completions: 4
  parallelism: 4
  # A pod exits 0 only when the job has succeeded, and some may never have been scheduled.
  successPolicy:
    rules:
      - succeededCount: 1
  backoffLimit: 20
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
      # A pod that was cut off, killed, deleted or rebooted is replaced. Any other status is the job's.
      - action: FailJob
        onExitCodes:
          operator: NotIn
          values: [125, 137, 143, 255]
  template:
    spec:
      # The Service's name, which gives each pod a DNS name.
      subdomain: psrun-elastic
      restartPolicy: Never
      # More than twice --grace: trainers stop first, then servers.
      terminationGracePeriodSeconds: 70
      containers:
        - name: psrun
          image: psrun:latest
          command: ["psrun"]
          args: ["--nnodes", "2:4", "--workers_per_node", "2", "--grace", "30",
                 "train", "--checkpoint_dir", "/shared/checkpoints"]
          env:
            - name: PSRUN_SECRET
              valueFrom:
                secretKeyRef:
                  name: psrun-elastic
                  key: secret
          volumeMounts:
            - name: shared
              mountPath: /shared
      volumes:
        - name: shared
          persistentVolumeClaim:
            claimName: psrun-shared
