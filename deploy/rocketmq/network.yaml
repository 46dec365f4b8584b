# Headless, so that no address translation stands between a client and the IP rules.
apiVersion: v1
kind: Service
metadata:
  name: rocketmq
spec:
  clusterIP: None
  selector:
    app: rocketmq
  ports:
    - {name: remoting, port: 9876}
    - {name: grpc, port: 8443}
---
# Whatever is not listed is blocked: any port of the broker's that is opened later.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rocketmq
spec:
  podSelector:
    matchLabels: {app: rocketmq}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 9876
        - port: 8443
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - port: 9464
