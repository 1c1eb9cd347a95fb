# One sweep on Kubernetes, with KubeRay 1.6 or later. Fill in REPLACE_ME, then: ./run kube-submit
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: fscil
spec:
  entrypoint: >-
    fscil sweep search_spaces/fgde.yaml --data /storage/images --out /storage/runs/fgde
    --address auto --wait 20m --time-budget 47h --set device=cuda
  activeDeadlineSeconds: 172800
  # A retry gets a new cluster, and resumes from /storage.
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      idleTimeoutSeconds: 600
    headGroupSpec:
      # The operator and the submitter need the dashboard. Nothing outside Kubernetes does.
      serviceType: ClusterIP
      rayStartParams:
        # Its cores and memory are for the driver and Train's controllers.
        num-cpus: "0"
        disable-usage-stats: "true"
      template:
        spec:
          securityContext:
            runAsNonRoot: true
            # Lets the image's user write to the volume.
            fsGroup: 1000
            fsGroupChangePolicy: OnRootMismatch
          containers:
            - name: head
              image: &image REPLACE_ME
              env:
                - {name: FSCIL_CACHE, value: /storage/cache}
                - {name: HF_HOME, value: /storage/huggingface}
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts:
                - {name: storage, mountPath: /storage}
          volumes:
            - name: storage
              persistentVolumeClaim:
                claimName: REPLACE_ME
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            securityContext:
              runAsNonRoot: true
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                # KubeRay passes these limits to `ray start`.
                resources:
                  limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
