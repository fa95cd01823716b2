//! One item in full.

use anyhow::Result;
use gpuledger_schema::{AllocationView, FabricView, FindingView, ServerView, TenantView};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::describe;
use crate::output::{self, optional, pairs, time};
use crate::show::{self, Row, facts, list, section};

pub(super) trait Detail: Serialize + DeserializeOwned {
    fn print(&self) -> Result<()>;
}

/// The columns of its row, turned on their side.
fn columns<T: Row>(item: &T) -> impl Iterator<Item = (String, String)> + use<T> {
    T::headings().into_iter().map(|heading| heading.to_lowercase()).zip(item.cells())
}

impl Detail for FabricView {
    fn print(&self) -> Result<()> {
        facts(columns(self))
    }
}

impl Detail for TenantView {
    fn print(&self) -> Result<()> {
        let partitions =
            self.nvlink_partitions.iter().map(|one| format!("{}={}", one.domain, one.partition_id));
        facts([
            ("name", self.name.to_string()),
            ("id", self.id.to_string()),
            ("description", optional(&self.description)),
            ("aliases", list(&self.aliases)),
            ("PKey", optional(&self.pkey)),
            ("NVLink partitions", describe::summary(list(partitions))),
            ("created", time(self.created_at)),
            ("quota", describe::quota(self.max_gpus_allowed)),
            ("charged", show::charged(self).to_string()),
            ("unhealthy GPUs", self.unhealthy_gpus.to_string()),
            ("resources", pairs(&self.resources)),
            ("verdict", self.verdict.to_string()),
        ])?;
        show::counters(&self.counters)?;
        section(&self.observed)
    }
}

impl Detail for ServerView {
    fn print(&self) -> Result<()> {
        facts([
            ("name", self.name.to_string()),
            ("aliases", list(&self.aliases)),
            ("health", show::health(self.healthy, self.quarantined).to_owned()),
            ("GPUs", format!("{}, of which {} free", self.gpus, self.free_gpus)),
            ("model", list(&self.models)),
            ("tenants", list(&self.tenants)),
            ("dedicated to", optional(&self.dedicated_to)),
            ("labels", pairs(&self.labels)),
            ("traits", list(&self.traits)),
            ("resources", pairs(&self.resources)),
        ])?;
        section(&self.slots)
    }
}

impl Detail for AllocationView {
    fn print(&self) -> Result<()> {
        facts([
            ("id", self.id.to_string()),
            ("tenant", self.tenant.to_string()),
            ("labels", pairs(&self.labels)),
            ("membership", optional(&self.membership)),
            ("adopted from", optional(&self.adopted_from)),
            ("created", time(self.created_at)),
            ("expires", optional(&self.expires_at.map(time))),
            ("ended", optional(&self.ended_at.map(time))),
        ])?;
        section(&describe::groups(&self.holds))
    }
}

impl Detail for FindingView {
    fn print(&self) -> Result<()> {
        let Some(evidence) = &self.evidence else { return facts(columns(self)) };
        let more = [
            ("since", time(self.since)),
            ("GPU-hours", format!("{:.1}", evidence.gpu_hours)),
            ("granted to", list(&evidence.holders)),
            (
                "reclaim requested",
                optional(&evidence.reclaim.as_ref().map(|reclaim| time(reclaim.requested_at))),
            ),
            ("actions", list(&evidence.actions)),
        ];
        facts(columns(self).chain(more.map(|(name, value)| (name.to_owned(), value))))?;
        section(&evidence.holds)?;
        if !evidence.suspects.is_empty() {
            output::line("")?;
            output::line("The source gives only a total. These are the tenant's latest releases:")?;
        }
        show::rows(&evidence.suspects)
    }
}
