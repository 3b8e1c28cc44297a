apiVersion: v2
name: bucketmill
description: Runs a bucketmill job as pods that share one run, once or on a schedule
type: application
version: 0.3.0
appVersion: "0.3.0"
kubeVersion: ">=1.31.0-0"
