# One solve on a cluster that the Dask operator makes for it and removes after it.
# Set the image and the bucket, and put AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the secret
# `object-store`. Pods talk in clear on the pod network, so admit only this job's pods and the
# operator to the namespace with a NetworkPolicy.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: screenkhorn
spec:
  job:
    spec:
      restartPolicy: Never # delete the job and apply it again to resume from its checkpoint
      containers:
        - name: driver
          image: &image dask-screenkhorn:latest
          imagePullPolicy: IfNotPresent
          args:
            - dask-screenkhorn
            - solve
            - s3://bucket/cost.zarr
            - --reg=0.01
            - --scheduler=$(DASK_SCHEDULER_ADDRESS)
            - --wait-for-workers=4 # the replicas below
            - --workdir=s3://bucket/work
            - --checkpoint=s3://bucket/state.zarr
            - --out=s3://bucket/result.zarr
          envFrom: &credentials
            - secretRef:
                name: object-store
          resources:
            limits: { cpu: "1", memory: 4Gi }
  cluster:
    spec:
      worker:
        replicas: 4
        spec:
          containers:
            - name: worker
              image: *image
              imagePullPolicy: IfNotPresent
              args:
                - dask
                - worker
                - --name=$(DASK_WORKER_NAME)
                - --nthreads=4
                - --memory-limit=8GiB
                - --dashboard-address=127.0.0.1:0
              envFrom: *credentials
              resources:
                limits: { cpu: "4", memory: 8Gi }
      scheduler:
        spec:
          containers:
            - name: scheduler
              image: *image
              imagePullPolicy: IfNotPresent
              args: [dask, scheduler]
              ports:
                - { name: tcp-comm, containerPort: 8786, protocol: TCP }
                - { name: http-dashboard, containerPort: 8787, protocol: TCP }
              readinessProbe:
                httpGet: { port: http-dashboard, path: /health }
              resources:
                limits: { cpu: "1", memory: 4Gi }
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: screenkhorn
            dask.org/component: scheduler
          ports:
            - { name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP }
            - { name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP }
