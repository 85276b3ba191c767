# Scales your Deployment `orders-worker` by the depth of the queue `orders`, with KEDA's scaler for SQS.
# It needs the Secret `fanwise-keda`: see docs/kubernetes.md.
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: fanwise
spec:
  secretTargetRef:
    - { parameter: awsAccessKeyID, name: fanwise-keda, key: id }
    - { parameter: awsSecretAccessKey, name: fanwise-keda, key: secret }
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: orders-worker
spec:
  scaleTargetRef:
    name: orders-worker
  minReplicaCount: 0
  maxReplicaCount: 20
  pollingInterval: 10
  triggers:
    - type: aws-sqs-queue
      authenticationRef:
        name: fanwise
      metadata:
        # KEDA runs in a namespace of its own, so the address names fanwise's, here `default`.
        awsEndpoint: http://fanwise.default.svc:4566
        awsRegion: us-east-1
        queueURL: http://fanwise.default.svc:4566/000000000000/orders
        # One worker for each 100 messages that are waiting or in flight.
        queueLength: "100"
