//! Fleets of several sizes and shapes, with the files that sources would give for them.

use std::fs;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::http::Connection;

/// Tenant `big` holds the first half of the servers GPU by GPU, small tenants hold whole ones up to `full`,
/// and the rest are free.
#[derive(Clone, Copy)]
pub(super) struct Fleet {
    pub name: &'static str,
    servers: usize,
    tenants: usize,
    /// In hundredths. Above 90, each small tenant's server keeps one GPU free, to fragment the fleet.
    full: usize,
    /// Names of 200 characters, and GPUs at the bottom of trees of 8 levels.
    awkward: bool,
}

pub(super) const FLEETS: [Fleet; 5] = [
    Fleet { name: "1,024 GPUs", servers: 128, tenants: 10, full: 75, awkward: false },
    Fleet { name: "100,000 GPUs", servers: 12_500, tenants: 1000, full: 75, awkward: false },
    Fleet { name: "1,000,000 GPUs", servers: 125_000, tenants: 10_000, full: 75, awkward: false },
    Fleet { name: "crowded", servers: 12_500, tenants: 1000, full: 99, awkward: false },
    Fleet { name: "awkward", servers: 12_500, tenants: 100_000, full: 75, awkward: true },
];

const SLOTS: [usize; 8] = [1, 2, 3, 4, 5, 6, 7, 8];

impl Fleet {
    pub(super) fn server(self, number: usize) -> String {
        format!("hgx-{number:0width$}", width = if self.awkward { 196 } else { 6 })
    }

    /// Counted from the end, where they are free.
    pub(super) fn free_server(self, number: usize) -> String {
        self.server(self.servers - 1 - number)
    }

    /// Who holds which slots of a server.
    fn holder(self, server: usize) -> Option<(String, &'static [usize])> {
        let slots = &SLOTS[..if self.full > 90 && server.is_multiple_of(16) { 7 } else { 8 }];
        match server * 100 / self.servers {
            ..50 => Some(("big".into(), slots)),
            percent => (percent < self.full).then(|| (format!("tenant-{}", server % self.tenants), slots)),
        }
    }

    fn spec(self, server: usize) -> Value {
        let name = self.server(server);
        let gpu = |slot| {
            let (uuid, guid) = (format!("{name}-{slot}"), format!("{:x}", server << 8 | slot));
            json!({"gpuId": slot, "uuid": uuid, "portGuid": guid, "resources": {"memoryMiB": 81559}})
        };
        let wrap =
            |devices, level| json!([{"name": format!("level{level}"), "kind": "switch", "devices": devices}]);
        let devices = (0..if self.awkward { 7 } else { 0 }).fold(json!(SLOTS.map(gpu)), wrap);
        let labels = json!({"nvlinkDomain": format!("r{}", server / 16)});
        json!({"name": name, "model": "NVIDIA H100 80GB HBM3", "labels": labels, "devices": devices})
    }

    pub(super) async fn stock(self, http: &mut Connection) -> Result<()> {
        http.command(
            &json!({"type": "createFabric", "fabric": "east", "planes": ["compute", "infiniband", "nvlink"]}),
        )
        .await?;
        for servers in &(0..self.servers).chunks(5000) {
            let servers = servers.map(|server| self.spec(server)).collect_vec();
            http.command(&json!({"type": "sync", "fabric": "east", "source": "cmdb", "servers": servers}))
                .await?;
        }
        let names = (0..self.tenants).map(|tenant| format!("tenant-{tenant}"));
        let tenants = names.map(|tenant| json!({"type": "createTenant", "fabric": "east", "tenant": tenant}));
        let big = json!({"type": "createTenant", "fabric": "east", "tenant": "big", "aliases": ["0x2a"]});
        let grants = (0..self.servers).filter_map(|server| Some((self.server(server), self.holder(server)?)));
        let grants = grants.flat_map(|(server, (tenant, slots))| {
            let grant = |slots| json!({"type": "allocate", "fabric": "east", "tenant": tenant, "servers": [server], "gpuIds": slots});
            slots.chunks(if tenant == "big" { 1 } else { 8 }).map(grant).collect_vec()
        });
        for batch in &[big].into_iter().chain(tenants).chain(grants).chunks(5000) {
            http.command(&batch.collect()).await?;
        }
        Ok(())
    }

    /// Each file agrees with the ledger as `stock` leaves it.
    pub(super) fn write_files(self, folder: &Path) -> Result<()> {
        let held = (0..self.servers).filter_map(|server| Some((server, self.holder(server)?)));
        let by_tenant = held.map(|(server, (tenant, slots))| (tenant, (server, slots))).into_group_map();
        let tenants = by_tenant.iter().map(|(name, holds)| {
            let holds =
                holds.iter().map(|&(server, slots)| json!({"server": self.server(server), "gpuIds": slots}));
            json!({"name": name, "holds": holds.collect_vec()})
        });
        let report = json!({"type": "sync", "fabric": "east", "source": "fm", "intervalSeconds": 3600,
                            "sees": ["gpusAllocated", "serversAllocated"], "tenants": tenants.collect_vec()});
        fs::write(folder.join("report.json"), report.to_string())?;

        let rows = (0..self.servers).map(|server| format!("{},8\n", self.server(server)));
        fs::write(folder.join("fleet.csv"), format!("server,gpus\n{}", rows.format("")))?;
        fs::write(
            folder.join("gpus.csv"),
            format!(
                "index, name\n{}",
                (0..8).map(|index| format!("{index}, NVIDIA H100 80GB HBM3\n")).format("")
            ),
        )?;
        let node = |server| json!({"name": self.server(server), "state": ["IDLE"], "gres": "gpu:8", "gres_used": "gpu:0"});
        fs::write(
            folder.join("slurm.json"),
            json!({"nodes": (0..self.servers).map(node).collect_vec()}).to_string(),
        )?;

        let node = |server| {
            let offer = json!({"nvidia.com/gpu": "8"});
            let status = json!({"capacity": offer, "allocatable": offer, "conditions": [{"type": "Ready", "status": "True"}]});
            json!({"kind": "Node", "metadata": {"name": self.server(server)}, "status": status})
        };
        let pod = |server| {
            let (tenant, slots) = self.holder(server)?;
            let container =
                json!({"name": "main", "resources": {"limits": {"nvidia.com/gpu": slots.len().to_string()}}});
            let spec = json!({"nodeName": self.server(server), "containers": [container]});
            let metadata = json!({"name": format!("job-{server}"), "namespace": tenant});
            Some(json!({"kind": "Pod", "metadata": metadata, "spec": spec, "status": {"phase": "Running"}}))
        };
        let items = (0..self.servers).map(node).chain((0..self.servers).filter_map(pod)).collect_vec();
        fs::write(folder.join("kubernetes.json"), json!({"kind": "List", "items": items}).to_string())?;
        fs::write(
            folder.join("commands.json"),
            json!({"type": "updateFabric", "graceSeconds": 60}).to_string(),
        )?;

        let guids = by_tenant["big"]
            .iter()
            .flat_map(|&(server, slots)| slots.iter().map(move |slot| server << 8 | slot));
        let guids = guids.map(|guid| json!({"guid": format!("{guid:016x}")})).collect_vec();
        Ok(fs::write(
            folder.join("pkeys.json"),
            json!({"0x7fff": {"guids": []}, "0x2a": {"guids": guids}}).to_string(),
        )?)
    }
}
