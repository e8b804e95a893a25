_base_ = "../../_base_/default_runtime.py"
custom_imports = dict(imports=["mmseg_advstyle.classification"])
default_scope = "mmpretrain"
default_hooks = dict(
    _delete_=True,
    logger=dict(type="LoggerHook", interval=100, log_metric_by_epoch=False),
    checkpoint=dict(type="AtomicCheckpointHook", by_epoch=False, interval=2500, max_keep_ckpts=2),
    weights=dict(type="StateDictCheckHook"),
    resume=dict(type="ResumeHook"),
    data_check=dict(type="DataCheckHook"),
    schedule=dict(type="MethodScheduleHook"),
    predictor=dict(type="PredictorEvaluationHook"),
    outputs=dict(type="OutputHook"),
    report=dict(type="ReportHook"),
    styles=dict(type="StyleVisualizationHook", interval=1000, image_count=8),
    visualization=dict(type="VisualizationHook", enable=False),
)
visualizer = dict(type="UniversalVisualizer")
tta_model = dict(type="AverageClsScoreTTA")
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
val_evaluator = dict(type="MultiDomainAccuracy")
test_evaluator = val_evaluator
