//! The fields of Kubernetes objects that matter here.
//!
//! An item of a list need not say what it is, and the list may say so only after its items. So one type
//! has the fields of every kind.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::quantity::Quantity;
use crate::input::foreign;

pub(super) type Amounts = BTreeMap<String, Quantity>;
pub(super) type Texts = BTreeMap<String, String>;

foreign! { "camelCase"
    #[derive(Default)]
    struct Object { .. kind: String, metadata: Metadata, spec: Spec, status: Status, }

    #[derive(Default)]
    struct Metadata { .. name: String, namespace: String, labels: Texts, annotations: Texts, r#continue: String, }

    #[derive(Default)]
    struct Spec {
        ..
        node_name: String,
        // A node's.
        unschedulable: bool,
        taints: Vec<Taint>,
        // A pod's.
        containers: Vec<Container>,
        init_containers: Vec<Container>,
        overhead: Amounts,
        resource_claims: Vec<IgnoredAny>,
        // A slice's. Its `devices` are an array, and a claim's an object.
        driver: String,
        pool: Pool,
        devices: Option<Box<RawValue>>,
        // A taint rule's.
        device_selector: Option<DeviceId>,
        taint: Taint,
    }

    #[derive(Default)]
    struct Status {
        ..
        // A node's.
        capacity: Amounts,
        allocatable: Option<Amounts>,
        conditions: Vec<Condition>,
        // A pod's.
        phase: String,
        extended_resource_claim_status: Option<ExtendedClaim>,
        // A claim's.
        allocation: Allocation,
        reserved_for: Vec<IgnoredAny>,
    }

    #[derive(Default)]
    struct Taint { .. key: String, effect: String, }
    struct Condition { .. r#type: String, status: String, }

    struct Container { .. resources: Requirements, restart_policy: String, }
    #[derive(Default)]
    struct Requirements { .. requests: Amounts, limits: Amounts, }
    struct ExtendedClaim { .. request_mappings: Vec<RequestMapping>, }
    struct RequestMapping { resource_name: String, }

    #[derive(Default)]
    struct Pool { .. name: String, generation: i64, resource_slice_count: usize, }
    struct Device {
        ..
        name: String,
        node_name: String,
        attributes: BTreeMap<String, Attribute>,
        capacity: BTreeMap<String, Capacity>,
        taints: Vec<Taint>,
        consumes_counters: Vec<IgnoredAny>,
        /// In `v1beta1`, all but the name lies in here.
        basic: Option<Box<Device>>,
    }
    struct Attribute { .. string: Option<String>, }
    struct Capacity { value: Quantity, }
    struct DeviceId { .. driver: String, pool: String, device: String, }

    #[derive(Default)]
    struct Allocation { .. devices: Results, }
    #[derive(Default)]
    struct Results { .. results: Vec<Allocated>, }
    struct Allocated { driver: String, pool: String, device: String, .. admin_access: bool, consumed_capacity: Amounts, }
}
