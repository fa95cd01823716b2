use std::collections::{BTreeMap, BTreeSet};

use gpuledger_replay::{FabricViews, Past, Scribe};
use gpuledger_schema::*;
use itertools::Itertools;

use crate::SEEDS;
use crate::world::{MEMORY, TICK, World, east, views};

/// Hours of each sort, by what they are for.
type Hours = BTreeMap<String, f64>;

fn rows(past: &Past, query: Query, limit: usize) -> Vec<UsageView> {
    let (mut query, mut rows) = (query, Vec::new());
    loop {
        let page = past.usage(&Scribe::ACTOR, &east(), &query, limit).unwrap();
        assert!(page.items.len() <= limit);
        rows.extend(page.items);
        query.cursor = page.next;
        if query.cursor.is_none() {
            return rows;
        }
    }
}

fn period(from: Time, to: Time) -> Query {
    Query { from: Some(from), to: Some(to), ..Query::new() }
}

fn sum(parts: impl IntoIterator<Item = (String, f64)>) -> Hours {
    parts.into_iter().filter(|&(_, hours)| hours != 0.0).into_grouping_map().sum().into_iter().collect()
}

fn hours(rows: &[UsageView]) -> Hours {
    sum(rows.iter().flat_map(|row| {
        let of = format!("{:?} {:?}", row.tenant_id, row.model);
        [
            (format!("held {of}"), row.gpu_hours),
            (format!("unhealthy {of}"), row.unhealthy_gpu_hours),
            (format!("leaked {}", row.tenant), row.leaked_gpu_hours),
        ]
    }))
}

/// What one hour in this state costs, from the views alone.
fn an_hour_of(views: &FabricViews) -> Vec<(String, f64)> {
    let mut parts = Vec::new();
    for gpu in &views.devices {
        let shares = gpu
            .shares
            .iter()
            .map(|share| (&share.tenant, share.resources.values().sum::<u64>() as f64 / MEMORY as f64));
        // One that was added to a dedicated server shows its tenant, although nothing of it was granted.
        let mut slots =
            views.servers.iter().filter(|server| server.name == gpu.server).flat_map(|server| &server.slots);
        let is_granted =
            !slots.any(|slot| Some(slot.gpu_id) == gpu.gpu_id && slot.planes == Planes::default());
        let fractions = shares
            .chain(gpu.tenant.iter().filter(|_| is_granted).map(|tenant| (tenant, 1.0)))
            .into_grouping_map()
            .sum();
        for (name, fraction) in fractions {
            let id = views.tenants.iter().find(|tenant| tenant.name == *name).map(|tenant| tenant.id);
            let sorts = ["held"].into_iter().chain((gpu.absent || !gpu.healthy).then_some("unhealthy"));
            parts.extend(sorts.map(|sort| (format!("{sort} {id:?} {:?}", gpu.model), fraction.min(1.0))));
        }
    }
    let mut leaked = BTreeSet::new();
    for finding in views.findings.iter().filter(|it| it.state == FindingState::Open && it.kind.is_leak()) {
        for hold in finding.evidence.iter().flat_map(|evidence| &evidence.holds) {
            let gpus =
                hold.gpu_ids.iter().map(GpuId::to_string).chain(hold.absent_gpus.iter().map(Name::to_string));
            leaked.extend(gpus.map(|gpu| (finding.tenant.clone().unwrap(), hold.server.clone(), gpu)));
        }
    }
    parts.extend(leaked.into_iter().map(|(tenant, ..)| (format!("leaked {tenant}"), 1.0)));
    parts
}

#[track_caller]
fn assert_close(left: &Hours, right: &Hours) {
    assert!(left.keys().eq(right.keys()), "{left:#?}\n{right:#?}");
    for ((of, left), right) in left.iter().zip(right.values()) {
        assert!((left - right).abs() < 1e-9, "{of}: {left} is not {right}");
    }
}

#[test]
fn usage_equals_a_sum_over_every_minute() {
    let mut sorts = BTreeSet::new();
    for seed in SEEDS {
        let mut world = World::new(seed);
        let (past, _engine) = world.open();
        let minutes: BTreeMap<_, _> = world.steps.iter().map(|step| (step.at, &step.state)).collect();
        let minutes: BTreeMap<_, _> =
            minutes.iter().map(|(&at, state)| (at, an_hour_of(&views(state).unwrap()))).collect();
        for _ in 0..10 {
            let [from, to] = [world.time(), world.time()].into_iter().sorted().collect_array().unwrap();
            let parts = minutes.range(from..to).flat_map(|(_, parts)| parts.clone());
            let expected = sum(parts.map(|(of, hours)| (of, hours / 60.0)));
            assert_close(&hours(&rows(&past, period(from, to), 100)), &expected);
            sorts.extend(expected.into_keys().map(|of| of.split(' ').next().unwrap().to_owned()));
        }
    }
    assert_eq!(sorts.len(), 3);
}

#[test]
fn usage_adds_up_across_periods_allocations_tenants_and_pages() {
    for seed in SEEDS {
        let mut world = World::new(seed);
        let (past, _engine) = world.open();
        for _ in 0..3 {
            let times = [(); 3]
                .map(|()| Time::from_micros(world.time().micros() - world.random.i64(0..2) * TICK / 7));
            let [from, middle, to] = times.into_iter().sorted().collect_array().unwrap();
            let whole = rows(&past, period(from, to), 100);
            let halves = [period(from, middle), period(middle, to)].map(|half| rows(&past, half, 2));
            assert_close(&hours(&halves.concat()), &hours(&whole));

            let by_allocation = Query { group_by: Some(GroupBy::Allocation), ..period(from, to) };
            let parts = rows(&past, by_allocation.clone(), 10_000);
            assert_close(&hours(&parts), &hours(&whole));
            assert!(parts.iter().all(|row| (row.gpu_hours > 0.0) == row.allocation.is_some()));
            assert_eq!(rows(&past, by_allocation.clone(), world.random.usize(2..9)), parts);

            for id in whole.iter().filter_map(|row| row.tenant_id).dedup().take(3) {
                let only = Query { tenant: id.to_string().parse().ok(), ..by_allocation.clone() };
                let own = parts.iter().filter(|row| row.tenant_id == Some(id)).cloned().collect_vec();
                assert_eq!(rows(&past, only, 100), own);
            }
        }
    }
}
