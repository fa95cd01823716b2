use gpuledger_sources::Kind::{FabricManager, Ufm};
use serde_json::{Value, json};

use crate::{check, read, refused};

fn ports() -> Value {
    json!({"success": true, "hostCount": 1, "hosts": [{"hostname": "h1", "ufmSystemName": "ib-1", "ports": [
        {"portGuid": "0xb", "dname": "mlx5_10", "portState": "Down", "allocated": false, "tenantName": null},
        {"portGuid": "0xa", "dname": "mlx5_2", "portState": "Active", "allocated": true, "tenantName": "acme"},
    ]}]})
}

#[test]
fn every_counter_is_reported_though_no_gpu_is_held() {
    let tenant = json!({"name": "acme", "gpusAllocated": 0, "allotedGpus": "", "ufmAllocatedPorts": 8, "ufmAllocatedServers": 1,
        "nmxcGpusAllocated": null});
    check(
        read(FabricManager, &[json!({"data": {"tenants": [tenant]}})]),
        "sees gpusAllocated serversAllocated ufmAllocatedPorts ufmAllocatedServers
        acme counts gpusAllocated=0 serversAllocated=0 ufmAllocatedPorts=8 ufmAllocatedServers=1",
    );
}

#[test]
fn an_infiniband_only_fabric_names_its_ports_and_no_attachment() {
    let tenant = json!({"name": "acme", "gpusAllocated": 1, "allotedGpus": "", "ufmAllocatedPorts": 1});
    check(
        read(FabricManager, &[json!({"tenants": [tenant]}), ports()]),
        "h1 (1 0xa) (2 0xb unhealthy)
        sees gpusAllocated ufmAllocatedPorts
        acme counts gpusAllocated=1 ufmAllocatedPorts=1
        acme holds h1 infiniband 0xa",
    );
    check(
        read(FabricManager, &[ports()]),
        "h1 (1 0xa) (2 0xb unhealthy) \n sees ufmAllocatedPorts \n covers h1 \n acme holds h1 infiniband 0xa
        warning no list of tenants",
    );
}

#[test]
fn attachments_and_gpus_are_named_where_they_can_be() {
    let tenants = json!([
        {"name": "acme", "gpusAllocated": 16, "allotedGpus": "h1, h2"},
        {"name": "bolt", "gpusAllocated": 8, "allotedGpus": "h3", "shared": true},
    ]);
    let gpus = json!([{"gpuId": 0, "partitionId": 32766}, {"gpuId": 1, "partitionId": 7}, {"gpuId": 2, "partitionId": 9}]);
    let domain = json!({"domainId": 1, "partitions": [{"partitionId": 7, "tenantName": "bolt"}], "servers": [{"serverName": "h3", "gpus": gpus}]});
    let mappings = json!([{"serverName": "h3", "logicalGpuName": "G1", "tenantName": "bolt"}]);
    check(
        read(FabricManager, &[json!({"tenants": tenants}), json!({"domains": [domain]}), mappings]),
        "h3 (1-3)
        sees gpusAllocated serversAllocated nmxcGpusAllocated
        acme counts gpusAllocated=16 serversAllocated=2
        acme holds h1 compute 8x dedicated
        acme holds h2 compute 8x dedicated
        bolt counts serversAllocated=1
        bolt holds h3 compute #2 shared
        bolt holds h3 nvlink #2
        partition-9 holds h3 nvlink #3",
    );
}

#[test]
fn a_reply_that_is_not_the_whole_is_refused() {
    refused(read(FabricManager, &[json!({"tenant": {"name": "acme"}})]), "it shows one tenant");
    refused(
        read(FabricManager, &[json!({"success": false, "message": "UFM is away", "hosts": []})]),
        "UFM is away",
    );
    refused(read(FabricManager, &[json!({"hostCount": 2, "hosts": []})]), "0 of 2 hosts");
    refused(
        read(FabricManager, &[json!({"tenants": [{"name": "acme", "gpusAllocated": -8}]})]),
        "tenants[0].gpusAllocated",
    );
    refused(read(Ufm, &[json!({"0x2a": {"guids": []}})]), "lacks the management partition");
    refused(read(Ufm, &[json!({"0x2a": {}, "0x7fff": {}})]), "guids_data=true");
    refused(read(Ufm, &[json!(["0x2a", "0x7fff"])]), "guids_data=true");
    refused(read(Ufm, &[json!([{"guid": "0a"}])]), "no input has PKeys");
}

#[test]
fn pkeys_are_joined_to_ports_and_management_is_never_a_tenant() {
    let members =
        |guids: &[&str]| json!({"guids": Value::from_iter(guids.iter().map(|guid| json!({"guid": guid})))});
    let pkeys = json!({"0x802A": members(&["000000000000000a", "0xb", "c1"]), "0x5": members(&["ee"]), "0x6": {}, "0xffff": members(&["0a"])});
    let ports = json!({"data": [{"guid": "0a", "system_name": "h1"}, {"guid": "0b", "system_name": "h2"}]});
    let virtual_ports = json!([{"virtual_port_guid": "c1", "port_guid": "0b", "system_name": "h2"}]);
    check(
        read(Ufm, &[ports, pkeys, virtual_ports]),
        "sees ufmAllocatedPorts
        0x2a holds h1 0xa
        0x2a holds h2 0xb
        0x5 holds 0xee
        warning perhaps unplugged: 0x00000000000000ee",
    );
}
