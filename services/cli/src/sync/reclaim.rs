//! Carrying out the `reclaim` requests that an operator approved. Nothing else here writes to a source.

use anyhow::{Context, Result};
use gpuledger_schema::{
    DeviceView, DisputedHold, FabricName, FabricView, FindingState, FindingView, Name, Query, TenantName,
};
use gpuledger_sources::{FabricManager, Reclaim};
use tokio::task::block_in_place;

use crate::client::Client;
use crate::output;

pub(super) struct Job<'a> {
    pub(super) client: &'a Client,
    pub(super) fabric: &'a FabricName,
    /// Only this source's findings are acted on.
    pub(super) source: &'a Name,
    pub(super) dry_run: bool,
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) done: Vec<Reclaim>,
    pub(super) has_failed: bool,
    pub(super) warnings: Vec<String>,
}

impl Job<'_> {
    pub(super) async fn run(&self, manager: &mut FabricManager) -> Result<Tally> {
        let findings = self.findings(None).await?;
        let planes = self.client.get::<FabricView>(&["fabrics", self.fabric], &Query::new()).await?.planes;
        let mut tally = Tally::default();
        for finding in &findings {
            let (Some(id), Some(holds)) = (finding.id, approved(finding)) else { continue };
            if holds.is_empty() || holds.iter().any(|hold| Reclaim::of(finding, hold, planes).is_none()) {
                tally.warnings.push(format!(
                    "cannot reclaim the units of finding {id} that have no name; release them in Fabric Manager"
                ));
            }
            for planned in holds.iter().filter_map(|hold| Reclaim::of(finding, hold, planes)) {
                // An earlier call may have taken minutes, in which these units may have been granted again.
                let fresh = self.findings(finding.tenant.clone()).await?;
                let reclaim = fresh.iter().find(|fresh| fresh.id == finding.id).and_then(|fresh| {
                    let hold = approved(fresh)?.iter().find(|hold| hold.server == planned.server)?;
                    Reclaim::of(fresh, hold, planes)
                });
                match reclaim {
                    None => {
                        output::note(format_args!("not reclaimed, since no longer in dispute: {planned}"))
                    }
                    Some(reclaim) if manager.agrees_on_ports(&reclaim, &self.devices(&reclaim).await?) => {
                        self.carry_out(reclaim, manager, &mut tally)
                    }
                    Some(reclaim) => tally.warnings.push(format!(
                        "cannot reclaim {reclaim}: Fabric Manager has other ports in those slots; release them there"
                    )),
                }
            }
        }
        Ok(tally)
    }

    fn carry_out(&self, reclaim: Reclaim, manager: &mut FabricManager, tally: &mut Tally) {
        // The same ports may be in the findings of two counters.
        if tally.done.contains(&reclaim) {
            return;
        }
        if self.dry_run {
            output::note(format_args!("would reclaim {reclaim}"));
        } else if let Err(error) = block_in_place(|| manager.reclaim(&reclaim)) {
            output::note(format_args!("error: cannot reclaim {reclaim}: {error:#}"));
            tally.has_failed = true;
        } else {
            output::note(format_args!("reclaimed {reclaim}"));
            tally.done.push(reclaim);
        }
    }

    async fn devices(&self, reclaim: &Reclaim) -> Result<Vec<DeviceView>> {
        let query = Query { server: Some(reclaim.server.clone()), ..Query::new() };
        let page = self.client.list(&["fabrics", self.fabric, "devices"], &query).await;
        Ok(page.context("--reclaim must read the devices")?.items)
    }

    async fn findings(&self, tenant: Option<TenantName>) -> Result<Vec<FindingView>> {
        let query = Query { tenant, state: Some(FindingState::Open.to_string()), ..Query::new() };
        let page = self.client.list::<FindingView>(&["fabrics", self.fabric, "findings"], &query).await;
        let findings = page.context("--reclaim must read the findings")?.items;
        Ok(findings.into_iter().filter(|finding| finding.source.as_ref() == Some(self.source)).collect())
    }
}

/// The approved units that are still in dispute. A finding's suspects are guesses, and never among them.
fn approved(finding: &FindingView) -> Option<&[DisputedHold]> {
    Some(&finding.evidence.as_ref()?.reclaim.as_ref()?.holds)
}
