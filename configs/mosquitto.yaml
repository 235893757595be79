# mosquitto or EMQX, with a certificate for each box. Both have QoS 2, so a reading and
# a command each cross the link exactly once.
#
# Tried against mosquitto 2.0, through the simulated modem. Not tried against EMQX.
#
# mosquitto: set "persistence true", or its restart forgets waiting commands, and
#   "require_certificate true" and "use_identity_as_username true" on the listener.
# EMQX: raise mqtt.await_rel_timeout, 300 s by default, above the longest outage.

client_id: "{cert_cn}"

broker:
  url: mqtts://broker.example.com:8883
  tls: {ca_file: ca.pem, cert_file: box.pem, key_file: box.key}
  will: {topic: "status/{client_id}", payload: offline, retain: true}
  birth: {topic: "status/{client_id}", payload: online, retain: true}

modem:
  port: /dev/ttyUSB2
  apn: iot.example

topics:
  - filter: alarms/{client_id}/#
    qos: 2
    priority: urgent
  - filter: readings/{client_id}/#
    qos: 2

subscriptions:
  - name: commands
    filter: cmd/{client_id}/#
