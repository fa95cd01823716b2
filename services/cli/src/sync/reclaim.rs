//! Carrying out the `reclaim` requests that an operator approved. Nothing else here writes to a source.

use anyhow::{Context, Result};
use gpuledger_schema::{FabricName, FindingState, FindingView, Name, Query, TenantName};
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
    pub(super) done: usize,
    pub(super) failed: usize,
}

impl Job<'_> {
    pub(super) async fn run(&self, manager: &mut FabricManager) -> Result<Tally> {
        let mut tally = Tally::default();
        for (tenant, planned) in self.approved(None).await? {
            // An earlier call may have taken minutes, in which these units may have been granted again.
            let mut fresh = self.approved(tenant).await?.into_iter().map(|(_, reclaim)| reclaim);
            match fresh.find(|fresh| fresh.finding == planned.finding && fresh.server == planned.server) {
                None => output::note(format_args!("not reclaimed, since no longer in dispute: {planned}")),
                Some(reclaim) if !reclaim.is_exact() => {
                    output::note(format_args!(
                        "warning: cannot reclaim {reclaim}; release them in Fabric Manager"
                    ));
                }
                Some(reclaim) if self.dry_run => output::note(format_args!("would reclaim {reclaim}")),
                Some(reclaim) => match block_in_place(|| manager.reclaim(&reclaim)) {
                    Ok(()) => {
                        output::note(format_args!("reclaimed {reclaim}"));
                        tally.done += 1;
                    }
                    Err(error) => {
                        output::note(format_args!("error: cannot reclaim {reclaim}: {error:#}"));
                        tally.failed += 1;
                    }
                },
            }
        }
        Ok(tally)
    }

    async fn approved(&self, tenant: Option<TenantName>) -> Result<Vec<(Option<TenantName>, Reclaim)>> {
        let query = Query { tenant, state: Some(FindingState::Open.to_string()), ..Query::new() };
        let findings = self.client.list::<FindingView>(&["fabrics", self.fabric, "findings"], &query).await;
        let findings = findings.context("--reclaim must read the findings")?.items;
        let ours = findings.iter().filter(|finding| finding.source.as_ref() == Some(self.source));
        Ok(ours
            .flat_map(|finding| {
                Reclaim::approved(finding).into_iter().map(|each| (finding.tenant.clone(), each))
            })
            .collect())
    }
}
