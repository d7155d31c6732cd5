{{/* What every pod of kubeocean has. Takes root and component, and optionally sysctls. */}}
{{- define "kubeocean.podSettings" -}}
{{- $values := index .root.Values .component -}}
{{- $global := .root.Values.global -}}
{{- /* The image names the user. OpenShift refuses a pod that does. */ -}}
{{- $security := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") -}}
{{- with .sysctls }}{{ $_ := set $security "sysctls" . }}{{ end -}}
serviceAccountName: {{ $values.serviceAccount.name | quote }}
enableServiceLinks: false
securityContext: {{ mergeOverwrite $security (default dict $values.podSecurityContext) | toJson }}
{{- with $global.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - {{ ternary (dict "name" .) . (kindIs "string" .) | toJson }}
  {{- end }}
{{- end }}
{{- with $global.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with $global.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- if $values.affinity }}
affinity: {{ toJson $values.affinity }}
{{- else }}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: node.kubernetes.io/instance-type, operator: NotIn, values: [vnode]}
{{- end }}
{{- end -}}

{{/* What every container of kubeocean has. Takes root and component. */}}
{{- define "kubeocean.containerSettings" -}}
{{- $values := index .root.Values .component -}}
{{- $image := merge (dict) (default dict $values.image) .root.Values.image -}}
{{- $registry := default $image.registry .root.Values.global.imageRegistry | default "" | trimSuffix "/" -}}
{{- $security := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) -}}
{{- $tag := default .root.Chart.AppVersion $image.tag -}}
{{- /* A values file gives numbers as floats, which print as 2.0270101e+07. */ -}}
{{- if and (kindIs "float64" $tag) (eq (floor $tag) (float64 $tag)) }}{{ $tag = int64 $tag }}{{ end -}}
image: {{ printf "%s:%v" (list $registry $image.repository | compact | join "/") $tag | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
securityContext: {{ mergeOverwrite $security (default dict $values.containerSecurityContext) | toJson }}
resources: {{ toJson $values.resources }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end -}}

{{/* A server's pod spec. Takes root, component, args, volumes and mounts, and optionally ports and sysctls. */}}
{{- define "kubeocean.serverPod" -}}
{{- $values := index .root.Values .component -}}
{{- $logging := .root.Values.logging -}}
{{- $ports := default list .ports -}}
{{- $args := concat (list .component) .args (list (print "--log-level=" $logging.level) (print "--log-format=" $logging.format)) -}}
{{- range $name, $server := dict "metrics" $values.metrics "health-probe" $values.healthProbe -}}
{{- $args = append $args (printf "--%s-bind-address=%s" $name (ternary (printf ":%d" (int $server.port)) "0" $server.enabled)) -}}
{{- if $server.enabled }}{{ $ports = append $ports (dict "name" $name "containerPort" (int $server.port)) }}{{ end -}}
{{- end -}}
{{ include "kubeocean.podSettings" . }}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector: {matchLabels: {app.kubernetes.io/part-of: kubeocean, app.kubernetes.io/component: {{ .component }}}}
    matchLabelKeys: [k8s-app]
volumes: {{ concat .volumes (default list $values.volumes) | toJson }}
containers:
  - name: {{ .component }}
    {{- include "kubeocean.containerSettings" . | nindent 4 }}
    args: {{ concat $args (default list $values.extraArgs) | toJson }}
    env:
      - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
      - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
      - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
    ports: {{ toJson $ports }}
    volumeMounts: {{ concat .mounts (default list $values.volumeMounts) | toJson }}
    {{- if $values.healthProbe.enabled }}
    {{- range $probe, $path := dict "livenessProbe" "/healthz" "readinessProbe" "/readyz" }}
    {{ $probe }}: {{ merge (dict) (index $values.healthProbe $probe) (dict "timeoutSeconds" 5 "httpGet" (dict "path" $path "port" (int $values.healthProbe.port))) | toJson }}
    {{- end }}
    {{- end }}
{{- end -}}

{{/* The Deployments that the manager completes for each binding. */}}
{{- define "kubeocean.syncerTemplate" -}}
{{- $syncer := .Values.syncer -}}
{{- $args := list (print "--cluster-domain=" (trimSuffix "." .Values.clusterDomain)) (print "--leader-elect=" $syncer.leaderElection.enabled) -}}
{{- $dnsService := include "kubeocean.dnsService" . -}}
{{- if ne $dnsService "kube-system/kube-dns" -}}
{{- $args = prepend $args (print "--dns-service=" $dnsService) -}}
{{- end -}}
{{- range $side, $client := $syncer.kubeClient -}}
{{- $args = concat $args (list (printf "--%s-client-qps=%v" $side $client.qps) (printf "--%s-client-burst=%d" $side (int $client.burst))) -}}
{{- end -}}
{{- if .Values.proxier.openMetrics -}}
{{- $args = append $args (printf "--prometheus-vnode-base-port=%d" (int .Values.proxier.vnodeBasePort)) -}}
{{- end -}}
{{- if and (not $syncer.leaderElection.enabled) (gt (int $syncer.replicas) 1) -}}
{{- fail "syncer.leaderElection.enabled=false needs syncer.replicas=1: two syncers at once could overfill a lease" -}}
{{- end -}}
spec:
  replicas: {{ $syncer.replicas }}
  revisionHistoryLimit: 2
  strategy: {type: {{ ternary "RollingUpdate" "Recreate" $syncer.leaderElection.enabled }}}
  template:
    metadata: {}
    spec: {{- include "kubeocean.serverPod" (dict "root" . "component" "syncer" "args" $args "volumes" list "mounts" list) | nindent 6 }}
{{- end -}}

{{- define "kubeocean.proxierTemplate" -}}
{{- $proxier := .Values.proxier -}}
{{- $args := list (print "--cluster-domain=" (trimSuffix "." .Values.clusterDomain)) (printf "--listen-port=%d" (int $proxier.listenPort)) -}}
{{- $args = concat $args (list (print "--metrics-enabled=" $proxier.metrics.collection.enabled) "--tls-fallback-dir=/etc/kubeocean/tls") -}}
{{- $ports := list (dict "name" "kubelet-api" "containerPort" (int $proxier.listenPort)) -}}
{{- /* The syncer sends leased pods' lookups only to a proxier that has these. */ -}}
{{- $ports = concat $ports (list (dict "name" "dns" "containerPort" 10053 "protocol" "UDP") (dict "name" "dns-tcp" "containerPort" 10053)) -}}
{{- $secret := dict "secretName" (default "kubeocean-proxier-tls" $proxier.tls.secretName) "optional" true -}}
{{- $volumes := list (dict "name" "serving-certificate" "secret" $secret) -}}
{{- $mounts := list (dict "name" "serving-certificate" "mountPath" "/etc/kubeocean/tls" "readOnly" true) -}}
{{- if $proxier.openMetrics -}}
{{- $args = append $args (printf "--prometheus-vnode-base-port=%d" (int $proxier.vnodeBasePort)) -}}
{{- $ports = append $ports (dict "name" "open-metrics" "containerPort" (int $proxier.vnodeBasePort)) -}}
{{- end -}}
{{- if $proxier.tls.clientCA -}}
{{- $args = append $args "--client-ca-file=/etc/kubeocean/client-ca/client-ca.crt" -}}
{{- $volumes = append $volumes (dict "name" "client-ca" "configMap" (dict "name" "kubeocean-proxier-template")) -}}
{{- $mounts = append $mounts (dict "name" "client-ca" "mountPath" "/etc/kubeocean/client-ca" "readOnly" true) -}}
{{- end -}}
{{- /* Vnodes' ports start at 15000. Outgoing connections stay below, so that they never hold one. */ -}}
{{- $sysctls := list (dict "name" "net.ipv4.ip_local_port_range" "value" "10300 14999") -}}
spec:
  replicas: {{ $proxier.replicas }}
  revisionHistoryLimit: 2
  template:
    metadata: {}
    spec:
      # A little over the time that it gives open streams.
      terminationGracePeriodSeconds: 310
      {{- include "kubeocean.serverPod" (dict "root" . "component" "proxier" "args" $args "volumes" $volumes "mounts" $mounts "ports" $ports "sysctls" $sysctls) | nindent 6 }}
{{- end -}}
