apiVersion: v1
kind: Service
metadata:
  name: gpuledger
spec:
  selector:
    app.kubernetes.io/name: gpuledger
  ports:
    - name: https
      port: 8089
      targetPort: https
