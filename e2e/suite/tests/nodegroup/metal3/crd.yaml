# As much of metal3's BareMetalHost as the tests need. The rules stand in for the operator's webhook.
kind: CustomResourceDefinition
metadata:
  name: baremetalhosts.metal3.io
spec:
  group: metal3.io
  scope: Namespaced
  names: {kind: BareMetalHost, plural: baremetalhosts}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              required: [online]
              x-kubernetes-validations:
                - rule: self.online || !has(self.disablePowerOff) || !self.disablePowerOff
                  message: a host with disablePowerOff must be online
              properties:
                online: {type: boolean}
                disablePowerOff: {type: boolean}
                consumerRef: &texts {type: object, additionalProperties: {type: string}}
                userData: *texts
                metaData: *texts
                networkData: *texts
                customDeploy: *texts
                image:
                  type: object
                  required: [url, checksum]
                  properties:
                    url: {type: string}
                    checksum: {type: string}
                    checksumType: {type: string, enum: [md5, sha256, sha512, auto]}
                    format: {type: string, enum: [raw, qcow2, vdi, vmdk, live-iso]}
