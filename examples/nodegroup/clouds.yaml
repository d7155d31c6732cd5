# kubectl create secret generic openstack --from-file=clouds.yaml --from-file=ca.crt
clouds:
  openstack:
    auth_type: v3applicationcredential
    auth:
      auth_url: https://keystone.example:5000/v3
      application_credential_id: "ID"
      application_credential_secret: "SECRET"
