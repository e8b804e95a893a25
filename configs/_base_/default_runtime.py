custom_imports = dict(imports=["mmseg_advstyle"], allow_failed_imports=False)
default_scope = "mmseg"
randomness = dict(seed=304)
env_cfg = dict(
    # Without `cudnn_benchmark`, cuDNN tunes for the training crop and not for evaluation's sizes.
    mp_cfg=dict(mp_start_method="fork", opencv_num_threads=0),
    dist_cfg=dict(backend="nccl"),
)
default_hooks = dict(
    logger=dict(type="LoggerHook", interval=50, log_metric_by_epoch=False),
    checkpoint=dict(type="AtomicCheckpointHook", by_epoch=False, interval=2000, max_keep_ckpts=3),
    weights=dict(type="StateDictCheckHook"),
    resume=dict(type="ResumeHook"),
    data_check=dict(type="DataCheckHook"),
    schedule=dict(type="MethodScheduleHook"),
    predictor=dict(type="PredictorEvaluationHook"),
    outputs=dict(type="OutputHook"),
    report=dict(type="ReportHook"),
    styles=dict(type="StyleVisualizationHook", interval=1000),
    visualization=dict(type="PredictionVisualizationHook"),
)
visualizer = dict(
    type="SegLocalVisualizer", vis_backends=[dict(type="LocalVisBackend")], name="visualizer"
)
log_processor = dict(by_epoch=False, mean_pattern=r".*(loss|time|grad_norm|_ce|style_step).*")
log_level = "INFO"
load_from = None
resume = False
tta_model = dict(type="AverageSegTTA")
