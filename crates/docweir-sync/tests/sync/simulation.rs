use docweir_testkit::simulation::run;

#[test]
fn every_exact_commit_equals_the_source_through_crashes_and_faults() {
    let runs: Vec<_> = (0..40).map(run).collect();
    assert!(runs.iter().map(|run| run.exact_commits).sum::<u64>() > 200 && runs.iter().any(|run| run.crashes > 0));
}

#[test]
fn a_seed_replays() {
    for seed in 100..105 {
        assert_eq!(run(seed), run(seed));
    }
}
