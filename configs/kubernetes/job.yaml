# A psrun job on three pods. Set `image` to one that has psrun on its PATH, then:
#   kubectl create secret generic psrun-train --from-literal=secret="$(openssl rand -hex 32)"
#   kubectl apply -f job.yaml
apiVersion: v1
kind: Service
metadata:
  name: psrun-train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: psrun-train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: psrun-train
spec:
  completionMode: Indexed
  # These two and --nnodes must be equal.
  completions: 3
  parallelism: 3
  # One pod cannot rejoin a job that has ended; use --max_restart to try again.
  backoffLimit: 0
  template:
    spec:
      # The Service's name, which gives each pod a DNS name.
      subdomain: psrun-train
      restartPolicy: Never
      # More than twice --grace: trainers stop first, then servers.
      terminationGracePeriodSeconds: 70
      containers:
        - name: psrun
          image: psrun:latest
          command: ["psrun"]
          args: ["--nnodes", "3", "--workers_per_node", "2", "--grace", "30", "train"]
          env:
            - name: PSRUN_SECRET
              valueFrom:
                secretKeyRef:
                  name: psrun-train
                  key: secret
