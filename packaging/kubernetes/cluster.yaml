# Three nodes on PostgreSQL. They need the Secrets `fanwise` and `fanwise-store`: see docs/kubernetes.md.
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
kind: Deployment
metadata:
  name: fanwise
spec:
  replicas: 3
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels:
      app.kubernetes.io/name: fanwise
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fanwise
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: fanwise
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
          env:
            - name: FANWISE_STORE
              valueFrom:
                secretKeyRef: { name: fanwise-store, key: url }
            - name: POD_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: { fieldPath: metadata.namespace }
            - name: FANWISE_ADVERTISE
              value: $(POD_IP):4566
            - name: FANWISE_BASE_URL
              value: http://fanwise.$(POD_NAMESPACE).svc:4566
          # This fails while the node is cut off from the database. A restart would not cure that, so it is no liveness probe.
          readinessProbe:
            httpGet: { path: /health, port: api }
            periodSeconds: 2
            timeoutSeconds: 5
          # The Service must stop sending new connections before the node stops listening.
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"]
          volumeMounts:
            - { name: config, mountPath: /etc/fanwise, readOnly: true }
      volumes:
        - name: config
          secret:
            secretName: fanwise
            defaultMode: 0440
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fanwise
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: fanwise
