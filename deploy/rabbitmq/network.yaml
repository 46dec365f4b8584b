# Headless, so that no address translation stands between a client and the IP rules.
apiVersion: v1
kind: Service
metadata:
  name: rabbitmq
spec:
  clusterIP: None
  selector:
    app: rabbitmq
  ports:
    - {name: amqps, port: 5671}
    - {name: stomp, port: 61614}
    - {name: stomp-websocket, port: 61615}
    - {name: mqtt, port: 8883}
    - {name: mqtt-websocket, port: 8884}
---
# Whatever is not listed is blocked: management (15672), clustering (4369, 25672) and the plug-ins'
# own ports.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rabbitmq
spec:
  podSelector:
    matchLabels: {app: rabbitmq}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 5671
        - port: 61614
        - port: 61615
        - port: 8883
        - port: 8884
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - port: 9464
