//! The flags that describe a shape, for `allocate` and `candidates`.

use anyhow::Result;
use clap::Args;
use gpuledger_schema::{DeviceGroup, Models, Name, Policy, Resources, Want, parse_json};

use crate::parse;

#[derive(Args)]
#[command(next_help_heading = "Shape, which must fit on one server")]
pub(crate) struct WantArgs {
    /// Whole GPUs on each server
    #[arg(long, value_name = "COUNT")]
    gpus: Option<u16>,
    /// Families (A100) or boards (A100-80GB-SXM) that will do
    #[arg(long, value_delimiter = ',')]
    model: Vec<Name>,
    /// A name from `gpuledger instance-types`, such as A100_1x
    #[arg(long, value_name = "NAME")]
    instance_type: Option<Name>,
    /// Amounts from anywhere in the server, such as VCPU=16,MEMORY_MB=65536
    #[arg(long, value_name = "AMOUNTS", value_parser = parse::resources)]
    resources: Option<Resources>,
    /// Amounts from one device, such as memoryMiB=20000; repeat it for distinct devices
    #[arg(long, value_name = "AMOUNTS", value_parser = parse::resources)]
    share: Vec<Resources>,
    /// Pick everything below one device of this kind, such as numa
    #[arg(long, value_name = "KIND")]
    within: Option<Name>,
    /// Pick GPUs in consecutive slots
    #[arg(long)]
    contiguous: bool,
    /// Traits that the server must have
    #[arg(long, value_name = "TRAITS", value_delimiter = ',')]
    requires: Vec<Name>,
    /// Traits that the server must not have
    #[arg(long, value_name = "TRAITS", value_delimiter = ',')]
    forbids: Vec<Name>,
    /// A label that the server must have; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse::label)]
    server_label: Vec<(Name, String)>,
    /// The shape on so many servers
    #[arg(long, value_name = "COUNT")]
    server_count: Option<u32>,
    /// All those servers have one value of this label, such as nvlinkDomain
    #[arg(long, value_name = "KEY")]
    same_label: Option<Name>,
    /// Prefer the fullest servers or the emptiest [default: binpack]
    #[arg(long, value_parser = parse::one_of(&[Policy::Binpack, Policy::Spread]))]
    policy: Option<Policy>,
    /// Any shape, as the API takes it; the flags above add to it or replace its values
    #[arg(long, value_name = "JSON", value_parser = json)]
    want: Option<Box<Want>>,
}

fn json(text: &str) -> Result<Box<Want>, String> {
    parse_json(text).map_err(|refusal| refusal.detail)
}

impl WantArgs {
    /// `None` if no flag was given.
    pub(crate) fn into_want(self) -> Option<Box<Want>> {
        let mut want = self.want.unwrap_or_default();
        want.gpus = self.gpus.or(want.gpus);
        want.model = (!self.model.is_empty()).then_some(Models::Any(self.model)).or(want.model);
        want.instance_type = self.instance_type.or(want.instance_type);
        want.resources.extend(self.resources.unwrap_or_default());
        want.devices
            .extend(self.share.into_iter().map(|resources| DeviceGroup { resources, ..DeviceGroup::new() }));
        want.within = self.within.or(want.within);
        want.contiguous |= self.contiguous;
        want.requires.extend(self.requires);
        want.forbids.extend(self.forbids);
        want.labels.extend(self.server_label);
        want.server_count = self.server_count.or(want.server_count);
        want.same_label = self.same_label.or(want.same_label);
        want.policy = self.policy.unwrap_or(want.policy);
        (*want != Want::new()).then_some(want)
    }
}
