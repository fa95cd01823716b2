apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gpuledger
spec:
  # A second replica would be a second, unrelated ledger. For several nodes, see docs/cluster.md.
  replicas: 1
  serviceName: gpuledger
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuledger
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpuledger
    spec:
      automountServiceAccountToken: false
      # The Service would add GPULEDGER_* variables of its own.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: gpuledger
          image: gpuledger
          env:
            - name: GPULEDGER_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: gpuledger-admin, key: token}
            - {name: GPULEDGER_TLS_CERT, value: /etc/gpuledger/tls/tls.crt}
            - {name: GPULEDGER_TLS_KEY, value: /etc/gpuledger/tls/tls.key}
          ports:
            - {name: https, containerPort: 8089}
          # It answers once it has replayed its log.
          startupProbe:
            httpGet: &alive {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 900
          # Not /readyz: that fails while NATS is down or the disk is low, when HTTP still has work to do
          # and no other pod could do it.
          readinessProbe:
            httpGet: *alive
            timeoutSeconds: 5
          livenessProbe:
            httpGet: *alive
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: "1", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /var/lib/gpuledger}
            - {name: tls, mountPath: /etc/gpuledger/tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tls
          secret: {secretName: gpuledger-tls}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
