apiVersion: ray.io/v1
kind: RayService
metadata:
  name: artauth-api
  labels: {needs: models}  # Apply it once they are trained: Serve gives up on a missing one.
spec:
  excludeHeadPodFromServeSvc: true
  serveConfigV2: ""  # Each overlay puts a file of serve/ here.
---
# Only the API and its page are exposed. Reach Ray's dashboard with kubectl port-forward.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: artauth
  # ingress-nginx gets no more security fixes. For another controller, change the class, give it
  # these four settings, and put its namespace in network.yaml.
  annotations:
    nginx.ingress.kubernetes.io/force-ssl-redirect: "true"
    nginx.ingress.kubernetes.io/proxy-body-size: 320m
    nginx.ingress.kubernetes.io/proxy-read-timeout: "900"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "900"
spec:
  ingressClassName: nginx
  tls:
    - hosts: [artauth.example.org]
      secretName: artauth-tls
  rules:
    - host: artauth.example.org
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: artauth-api-serve-svc, port: {number: 8000}}
