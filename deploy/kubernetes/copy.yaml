# The first copy, spread over a cluster. Set `image` to your build of deploy/Dockerfile, and give the
# configuration a warehouse that every pod can reach. Variables such as AWS_ACCESS_KEY_ID can go in a
# second Secret, docweir-env.
#
# Kubernetes cannot make one Job wait for another, so the last two start suspended:
#
#   kubectl create secret generic docweir-config --from-file=docweir.toml
#   kubectl apply -f copy.yaml
#   kubectl wait --for=condition=complete --timeout=1h job/docweir-copy-plan
#   kubectl patch job/docweir-copy-work -p '{"spec":{"suspend":false}}'
#   kubectl wait --for=condition=complete --timeout=168h job/docweir-copy-work
#   kubectl patch job/docweir-copy-commit -p '{"spec":{"suspend":false}}'
#   kubectl wait --for=condition=complete --timeout=1h job/docweir-copy-commit
#
# Then apply sync.yaml, which carries on from the copy.
apiVersion: batch/v1
kind: Job
metadata:
  name: docweir-copy-plan
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: {app.kubernetes.io/name: docweir, app.kubernetes.io/component: copy}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      # Service links would add variables named DOCWEIR_*, the prefix of docweir's own settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: docweir
          image: docweir:0.1.0
          args: [copy, plan, --config, /etc/docweir/docweir.toml, --tasks, "64"]
          envFrom:
            - secretRef: {name: docweir-env, optional: true}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/docweir, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          secret: {secretName: docweir-config, defaultMode: 0440}
        - name: tmp
          emptyDir: {}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: docweir-copy-work
spec:
  suspend: true
  completionMode: Indexed
  # Must equal the plan's --tasks.
  completions: 64
  # How many tasks read MongoDB at once.
  parallelism: 8
  backoffLimitPerIndex: 5
  podFailurePolicy:
    rules:
      # An evicted pod does not use up a retry.
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
  template:
    metadata:
      labels: {app.kubernetes.io/name: docweir, app.kubernetes.io/component: copy}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: docweir
          image: docweir:0.1.0
          args: [copy, work, --config, /etc/docweir/docweir.toml, --task, "$(JOB_COMPLETION_INDEX)"]
          envFrom:
            - secretRef: {name: docweir-env, optional: true}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/docweir, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          secret: {secretName: docweir-config, defaultMode: 0440}
        - name: tmp
          emptyDir: {}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: docweir-copy-commit
spec:
  suspend: true
  backoffLimit: 3
  template:
    metadata:
      labels: {app.kubernetes.io/name: docweir, app.kubernetes.io/component: copy}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: docweir
          image: docweir:0.1.0
          args: [copy, commit, --config, /etc/docweir/docweir.toml]
          envFrom:
            - secretRef: {name: docweir-env, optional: true}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/docweir, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          secret: {secretName: docweir-config, defaultMode: 0440}
        - name: tmp
          emptyDir: {}
