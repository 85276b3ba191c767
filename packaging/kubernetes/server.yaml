# One server, with its data in a volume. It needs the Secret `fanwise`: see docs/kubernetes.md.
apiVersion: v1
kind: Service
metadata:
  name: fanwise
spec:
  selector:
    app.kubernetes.io/name: fanwise
  ports:
    - name: api
      port: 4566
      targetPort: api
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: fanwise
spec:
  # More replicas would be separate servers, each with its own queues. For several, use cluster.yaml.
  replicas: 1
  serviceName: fanwise
  selector:
    matchLabels:
      app.kubernetes.io/name: fanwise
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fanwise
    spec:
      # The variables that Kubernetes would make for the Service start with FANWISE_, as the server's settings do.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: fanwise
          image: fanwise:0.1.0
          args: [serve, --config, /etc/fanwise/fanwise.toml, --log-format, json]
          ports:
            - name: api
              containerPort: 4566
          # The server sizes its budgets by the memory limit.
          resources:
            requests: { cpu: 500m, memory: 1Gi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          # There is no liveness probe: the server exits when its storage fails, and a large backlog may take long to load.
          readinessProbe:
            httpGet: { path: /health, port: api }
            periodSeconds: 2
            timeoutSeconds: 5
          volumeMounts:
            - { name: config, mountPath: /etc/fanwise, readOnly: true }
            - { name: data, mountPath: /var/lib/fanwise }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - name: config
          secret:
            secretName: fanwise
            defaultMode: 0440
        # A backup copies each of the jobs' SQLite files here.
        - name: scratch
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 20Gi
