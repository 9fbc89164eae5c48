# Three nodes, without encryption or authentication. docs/containers.md has the steps.
apiVersion: v1
kind: Service
metadata:
  name: ringmill
spec:
  clusterIP: None
  # The nodes must find each other before any is ready.
  publishNotReadyAddresses: true
  selector: {app: ringmill}
  ports:
    - {name: clients, port: 9092}
    - {name: controller, port: 9093}
    - {name: metrics, port: 9644}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ringmill
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: ringmill}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ringmill
spec:
  serviceName: ringmill
  replicas: 3
  podManagementPolicy: Parallel
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels: {app: ringmill}
  template:
    metadata:
      labels: {app: ringmill}
    spec:
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: Localhost, localhostProfile: ringmill.json}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: ringmill}
      containers:
        - name: ringmill
          image: ringmill
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            limits: {cpu: "2", memory: 2Gi}
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: KAFKA_NODE_ID
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
            - name: DOMAIN
              value: ringmill.$(NAMESPACE).svc
            - name: KAFKA_PROCESS_ROLES
              value: broker,controller
            - name: KAFKA_LISTENERS
              value: PLAINTEXT://$(POD_IP):9092,CONTROLLER://$(POD_IP):9093
            - name: KAFKA_ADVERTISED_LISTENERS
              value: "PLAINTEXT://ringmill-$(KAFKA_NODE_ID).$(DOMAIN):9092,\
                CONTROLLER://ringmill-$(KAFKA_NODE_ID).$(DOMAIN):9093"
            - name: KAFKA_CONTROLLER_LISTENER_NAMES
              value: CONTROLLER
            - name: KAFKA_CONTROLLER_QUORUM_VOTERS
              value: 0@ringmill-0.$(DOMAIN):9093,1@ringmill-1.$(DOMAIN):9093,2@ringmill-2.$(DOMAIN):9093
            - name: KAFKA_METRICS_LISTENER
              value: $(POD_IP):9644
            # The volume's root belongs to root, so the node could not make it private.
            - name: KAFKA_LOG_DIRS
              value: /var/lib/kafka/data/logs
            - name: RINGMILL_BOOTSTRAP
              value: $(POD_IP)
          ports:
            - {name: clients, containerPort: 9092}
            - {name: controller, containerPort: 9093}
            - {name: metrics, containerPort: 9644}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
          volumeMounts:
            - {name: data, mountPath: /var/lib/kafka/data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
