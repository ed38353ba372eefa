//! Jetsons, played by folders laid out like their `/sys`, `/proc` and `/etc`.

use edgeval::board::{Board, Meter};
use serde_json::json;

use crate::{Scratch, columns, tiny_model};

/// An INA3221 with these rails' names, millivolts and milliamps.
fn monitor(scratch: &Scratch, chip: usize, rails: &[(&str, u32, u32)]) {
    let write = |file: &str, value: &dyn ToString| {
        scratch.write(
            &format!("root/sys/class/hwmon/hwmon{chip}/{file}"),
            value.to_string() + "\n",
        )
    };
    write("name", &"ina3221");
    write("in7_label", &"sum of shunt voltages");
    for (channel, (name, millivolts, milliamps)) in (1..).zip(rails) {
        write(&format!("in{channel}_label"), name);
        write(&format!("in{channel}_input"), millivolts);
        write(&format!("curr{channel}_input"), milliamps);
    }
}

pub fn orin_nano(available_kib: u64) -> Scratch {
    let scratch = Scratch::new().with("EDGEVAL_SYSROOT", "root");
    monitor(
        &scratch,
        1,
        &[
            ("VDD_IN", 5000, 3000),
            ("VDD_CPU_GPU_CV", 5000, 1200),
            ("VDD_SOC", 5000, 600),
        ],
    );
    let files = [
        (
            "proc/device-tree/model",
            "NVIDIA Jetson Orin Nano Developer Kit\0",
        ),
        (
            "proc/meminfo",
            &format!(
                "MemTotal:        7802740 kB\nMemFree: 1 kB\nMemAvailable:    {available_kib} kB\n"
            ),
        ),
        (
            "etc/nv_tegra_release",
            "# R36 (release), REVISION: 4.3, GCID: 38968081, BOARD: generic, EABI: aarch64\n",
        ),
        (
            "etc/nvpmodel.conf",
            "# < POWER_MODEL ID=1 NAME=no >\n\
             < POWER_MODEL ID=0 NAME=15W >\n\
             < POWER_MODEL ID=1 NAME=25W >\n",
        ),
        ("var/lib/nvpmodel/status", "pmode:0001"),
        ("sys/class/hwmon/hwmon3/oc3_event_cnt", "40\n"),
        ("sys/class/thermal/thermal_zone0/temp", "61500\n"),
        ("sys/class/thermal/thermal_zone2/temp", "-256000\n"),
        ("sys/class/thermal/cooling_device0/type", "cpufreq-cpu0\n"),
        ("sys/class/thermal/cooling_device0/cur_state", "0\n"),
        ("sys/class/thermal/cooling_device1/type", "pwm-fan\n"),
        ("sys/class/thermal/cooling_device1/cur_state", "2\n"),
    ];
    for (name, text) in files {
        scratch.write(&format!("root/{name}"), text);
    }
    scratch
}

#[test]
fn no_rail_is_counted_twice() {
    let watts = |scratch: &Scratch| Board::at(scratch.path("root")).describe().watts;
    assert_eq!(
        (watts(&orin_nano(0)), watts(&Scratch::new())),
        (Some(15.0), None)
    );

    let agx_orin = Scratch::new();
    monitor(
        &agx_orin,
        1,
        &[
            ("VDD_GPU_SOC", 20_000, 1000),
            ("VDD_CPU_CV", 20_000, 200),
            ("VIN_SYS_5V0", 5000, 1200),
        ],
    );
    monitor(
        &agx_orin,
        2,
        &[("NC", 0, 0), ("VDDQ_VDD2_1V8AO", 5000, 500)],
    );
    assert_eq!(watts(&agx_orin), Some(30.0));

    let thor = Scratch::new();
    monitor(
        &thor,
        4,
        &[
            ("VDD_GPU", 28_000, 1000),
            ("VDD_CPU_SOC_MSS", 28_000, 500),
            ("VIN_SYS_5V0", 5000, 2000),
        ],
    );
    assert_eq!(watts(&thor), Some(52.0));
    thor.write("root/sys/class/hwmon/hwmon5/name", "ina238\n");
    thor.write("root/sys/class/hwmon/hwmon5/power1_input", "64500000\n");
    assert_eq!(watts(&thor), Some(64.5));
}

#[test]
fn heat_and_current_spikes_count_as_throttling_but_the_fan_does_not() {
    for (file, value) in [
        ("thermal/cooling_device0/cur_state", "3"),
        ("hwmon/hwmon3/oc3_event_cnt", "41"),
    ] {
        let scratch = orin_nano(0);
        let meter = Meter::start(Board::at(scratch.path("root")));
        assert_eq!(meter.conditions().throttled, Some(false));
        scratch.write(&format!("root/sys/class/{file}"), value);
        assert_eq!(meter.conditions().throttled, Some(true));
    }
}

#[test]
fn a_sweep_stores_its_energy_and_conditions() {
    let scratch = orin_nano(5_000_000);
    scratch
        .link(&tiny_model("qwen3"))
        .run("run commuter --model qwen3 --model oracle --limit 3 --max-tokens 8")
        .ok();
    let table = scratch.table();
    assert_eq!(
        columns(&table, &["model", "throttled"]),
        json!([["oracle", null], ["qwen3", false]])
    );
    assert!(
        table[0]["joules"].is_null(),
        "a script's power is nobody's result"
    );
    let watts = table[1]["joules"].as_f64().unwrap() / table[1]["seconds"].as_f64().unwrap();
    assert!((watts / 15.0 - 1.0).abs() < 0.2, "{watts}");
    let measured = [scratch.export().pop().unwrap()["run"]["measured"].clone()];
    assert_eq!(
        columns(
            &measured,
            &[
                "l4t",
                "power_modes",
                "highest_celsius",
                "overcurrent_events"
            ]
        ),
        json!([["36.4.3", ["25W"], 61.5, 0]])
    );
    assert!(measured[0]["tokens_per_second"].as_f64().unwrap() > 0.0);
}

#[test]
fn doctor_describes_the_board_and_what_fits() {
    let report = orin_nano(5_000_000)
        .run("doctor --device cpu --format json")
        .ok()
        .json();
    let machine = columns(
        &[report["machine"].clone()],
        &[
            "model",
            "l4t",
            "power_mode",
            "memory_mib",
            "available_mib",
            "power_rails",
        ],
    );
    assert_eq!(
        machine,
        json!([[
            "NVIDIA Jetson Orin Nano Developer Kit",
            "36.4.3",
            "25W",
            7619,
            4882,
            ["VDD_IN"]
        ]])
    );
    let fits = |name: &str| {
        report["models"]
            .as_array()
            .unwrap()
            .iter()
            .find(|model| model["model"] == name)
            .unwrap()["longest_context"]
            .as_u64()
    };
    assert!(fits("gemma-4-e2b") > Some(8192) && fits("gemma-4-12b").is_none());
    assert_eq!(
        columns(report["self_check"].as_array().unwrap(), &["result"]),
        json!(vec![["ok"]; 22])
    );
    assert_eq!(
        report["batching"],
        json!([{"device": "cpu", "batched_against_alone": 0.0}])
    );
}

#[test]
fn a_model_that_does_not_fit_is_refused_with_what_would() {
    let scratch = orin_nano(400_000);
    let request = r#"{"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}"#;
    let chat = |options: &str| {
        scratch.feed(
            &format!("model chat smollm2-135m --device cpu {options}"),
            request,
        )
    };
    let refusal = chat("--quant none")
        .fails(1, "only 390 MiB is available")
        .says("(weights 257, KV cache 362,")
        .says("or with --quant q8_0")
        .err;
    let context = refusal
        .split("--context ")
        .nth(1)
        .unwrap()
        .split(',')
        .next()
        .unwrap();
    chat(&format!("--quant none --context {context}")).ok();
    chat("--quant none --ignore-memory").ok();
}

#[test]
#[cfg(not(feature = "cuda"))]
fn candles_gpu_path_needs_the_cuda_feature() {
    let scratch = Scratch::new();
    scratch
        .link(&tiny_model("qwen3"))
        .run("run commuter --model qwen3 --device candle")
        .fails(1, "without the cuda feature");
    assert!(!scratch.path("edgeval.db").exists());
}
