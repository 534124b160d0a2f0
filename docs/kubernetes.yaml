# Four ranks as a Kubernetes Indexed Job. Put in your own image and secret, then:
#   kubectl apply -f kubernetes.yaml
apiVersion: v1
kind: Secret
metadata:
  name: hello
stringData:
  secret: replace-with-the-output-of-openssl-rand-hex-32
---
# A headless Service gives rank 0 the name hello-0.hello.
apiVersion: v1
kind: Service
metadata:
  name: hello
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: hello
---
apiVersion: batch/v1
kind: Job
metadata:
  name: hello
spec:
  completionMode: Indexed
  completions: 4 # the same as parallelism and MPICH_NPROC
  parallelism: 4
  backoffLimit: 0 # a restarted rank cannot rejoin
  template:
    spec:
      subdomain: hello
      restartPolicy: Never
      containers:
        - name: rank
          image: your-image # with mpiwire, or your program, in it
          command: [mpiwire, hello, -all]
          env:
            - name: MPICH_NPROC
              value: "4"
            - name: MPICH_ROOT
              value: hello-0.hello:7300
            - name: MPIWIRE_TIMEOUT # pods may wait for nodes and images
              value: 10m
            - name: MPIWIRE_SECRET
              valueFrom:
                secretKeyRef:
                  name: hello
                  key: secret
